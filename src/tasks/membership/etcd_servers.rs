//! Telling an API server which etcd nodes there are.

use crate::config::ClusterSpec;
use crate::error::Result;
use crate::pipeline::Task;
use crate::render::kubeadm::etcd_endpoints;
use crate::render::paths::{BOOTSTRAP, CONFIG};
use crate::script::script;
use crate::tasks::common::credentials::Authorities;
use crate::tasks::common::machine::{Machine, Stage};
use crate::tasks::common::{configs, probe};
use crate::tasks::env::Env;
use crate::tasks::ids::TaskId::{Configure, EtcdServers};

pub async fn point(env: &Env, spec: &ClusterSpec, name: &str) -> Result<()> {
    let machine = &Machine::read(spec, &env.cluster().await?.get(name)?.node).await?;
    let tasks = [Task::on(&[name], Configure), Task::on(&[name], EtcdServers).after(&[Configure])];
    let work = async |id, _: &str| match id {
        Configure => configs::rewrite(spec, machine, &Authorities::read(machine).await?).await,
        _ => restart(spec, machine).await,
    };
    env.run(tasks, work).await.map(drop)
}

async fn restart(spec: &ClusterSpec, machine: &Machine) -> Result<()> {
    let node = &machine.node;
    machine.phase(CONFIG, "upload-config/kubeadm").await?;
    let old = node.command(["pgrep", "-x", "kube-apiserver"]).output().await?.stdout;
    machine.phase(BOOTSTRAP, "control-plane/apiserver").await?;
    node.command(script!("end-api-server")).args(old.lines()).output().await?;
    probe::until(
        node,
        &["argument", &format!("--etcd-servers={}", etcd_endpoints(spec).join(","))],
    )
    .await?;
    machine.await_api(Stage::Ready, true).await
}

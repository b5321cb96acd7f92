//! Renewing every certificate below the CAs. It needs no API, so it also revives an expired cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::settle;
use crate::base::error::Result;
use crate::base::script::script;
use crate::base::wait::{self, Check};
use crate::config::Role;
use crate::kube::escape;
use crate::node::Files;
use crate::pipeline::{Graph, PerNode, Task};
use crate::plan::available::{Kind, runs_since};
use crate::provision::credentials::{self, Authorities, ETCD_CERTIFICATES};
use crate::provision::existing::Existing;
use crate::provision::{Env, configs};
use crate::render::components::CONTROLLERS;
use crate::render::paths::CONFIG;

/// Renews the certificates. `names` are all nodes, which have to run.
pub async fn renew(env: &Env, names: &[String]) -> Result<()> {
    let existing = Existing::read(env, names).await?;
    let spec = &existing.spec;
    let authorities =
        Authorities::read(existing.machine(existing.cluster.control_plane()?.name())?).await?;
    let renew_server = async |name: &str| {
        let server = existing.machine(name)?;
        if server.spec.role == Role::Etcd {
            for certificate in ETCD_CERTIFICATES {
                server.kubeadm(CONFIG, &["certs", "renew", certificate]).await?;
            }
            return Ok(());
        }
        server.kubeadm(CONFIG, &["certs", "renew", "all"]).await?;
        let files = credentials::with_etcd_client(spec, server, &authorities, Files::new())?;
        server.node.write(&files).await
    };
    let renew_kubelet = async |name: &str| {
        let machine = existing.machine(name)?;
        let addresses = configs::addresses(spec, &machine.node).await?;
        machine
            .node
            .write(&credentials::for_kubelet(machine, &authorities.cluster, &addresses)?)
            .await
    };
    let restarted = PerNode::new(names);
    // etcd and the API server pick up new files by themselves, so the API stays up throughout.
    let restart = async |name: &str| {
        let command = existing
            .machine(name)?
            .node
            .command(script!("restart-kubelet", using "own-processes.sh"));
        let now = command.args(["controllers"]).run().await?;
        restarted.put(name, now.trim().parse()?)
    };
    let mut graph = Graph::default();
    let servers = existing.targets_with(&[Role::ControlPlane, Role::Etcd]);
    let task = Task::new("control-plane-certs", "Renewing control plane certificates");
    let servers = graph.add(task.each(servers, renew_server));
    let task = Task::new("kubelet-certs", "Renewing kubelet certificates");
    let kubelets = graph.add(task.each(names, renew_kubelet));
    let task = Task::new("reload", "Restarting kubelets and controllers");
    graph.add(task.each(names, restart).after_own([servers, kubelets]));
    env.run(graph).await?;
    let times = names.iter().map(|name| Ok((name.as_str(), *restarted.get(name)?)));
    let times: BTreeMap<_, _> = times.collect::<Result<_>>()?;
    settle::await_usable_since(&existing, times.clone()).await?;
    await_standbys(&existing, &times).await
}

/// A usable cluster needs only the leaders among the controllers.
async fn await_standbys(existing: &Existing<'_>, times: &BTreeMap<&str, Timestamp>) -> Result<()> {
    let api = existing.api().await?;
    let pods = Kind::Pod.path(Some("kube-system"));
    let check = async || {
        for plane in existing.running_control_planes() {
            for component in CONTROLLERS {
                let name = format!("{component}-{}", plane.effective.node_name);
                let pod = api.fetch(&format!("{pods}/{}", escape(&name))).await?;
                if pod
                    .zip(times.get(plane.name()))
                    .is_some_and(|(pod, time)| !runs_since(&pod, *time))
                {
                    return Ok(Check::NotYet(format!("{name} does not run")));
                }
            }
        }
        Ok(Check::Done(()))
    };
    wait::until("the controllers", existing.env.wait, Duration::from_millis(200), check).await
}

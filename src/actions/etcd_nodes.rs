//! Nodes that run nothing but an etcd member. kubeadm treats them as external, so their care is ours.

use std::time::Duration;

use futures::FutureExt;

use super::control_plane::{self, Stage};
use super::kubeadm::{self, BOOTSTRAP, CONFIG};
use super::{Context, Task, probe, reconfigure};
use crate::error::{Result, message};
use crate::kubeadm::etcd_endpoints;
use crate::pipeline::Selector::{ControlPlanes, Etcd};
use crate::{deadline, etcd};

pub const HEALTHY: &str = "etcd-healthy";
pub(super) const CERTIFICATES: [&str; 3] = ["etcd-server", "etcd-peer", "etcd-healthcheck-client"];

pub(super) async fn start(cx: &Context, name: &str) -> Result<()> {
    let certificates = CERTIFICATES.map(|certificate| format!("certs/{certificate}"));
    for phase in certificates.iter().map(String::as_str).chain(["etcd/local", "kubelet-start"]) {
        kubeadm::phase(cx, name, BOOTSTRAP, phase, &[]).await?;
    }
    Ok(())
}

pub(super) fn await_health() -> Task {
    control_plane::waiting(Task::on(Etcd, HEALTHY, "Waiting for etcd", |cx, n| {
        healthy(cx, n).boxed()
    }))
}

async fn healthy(cx: &Context, name: &str) -> Result<()> {
    let node = cx.node(name)?;
    let mut last = "it does not answer".to_owned();
    let wait = async {
        let Some(member) = etcd::Member::of(node).await? else { return Ok(()) };
        loop {
            last = match deadline::within(deadline::secs(10), "an answer", member.health()).await {
                Ok(health) if health.healthy => return Ok(()),
                Ok(_) => "it has no quorum".to_owned(),
                Err(error) => message(&error),
            };
            tokio::time::sleep(Duration::from_millis(700)).await;
        }
    };
    let (limit, nodes) = (deadline::secs(control_plane::API_SECS), [node]);
    let waited =
        tokio::time::timeout(limit, probe::unless_crashing(&nodes, probe::Suspects::Units, wait))
            .await;
    waited.unwrap_or_else(|_| Err(deadline::expired(limit, &format!("etcd: {last}"))))
}

fn servers_flag(cx: &Context) -> String {
    format!("--etcd-servers={}", etcd_endpoints(&cx.spec).join(","))
}

/// Whether a control plane's API server knows other members than the spec has.
pub async fn api_server_is_due(cx: &Context, name: &str) -> Result<bool> {
    let manifest =
        cx.node(name)?.read_text("/etc/kubernetes/manifests/kube-apiserver.yaml").await?;
    Ok(!manifest.is_none_or(|text| text.lines().any(|line| line.ends_with(&servers_flag(cx)))))
}

/// For one control plane. Follows `credentials::adopt`.
pub fn point_api_server() -> Vec<Task> {
    let task = Task::on(
        ControlPlanes,
        "etcd-servers",
        "Telling the API server of etcd's members",
        |cx, n| point(cx, n).boxed(),
    );
    vec![reconfigure::rendering(), control_plane::waiting(task).after(&[kubeadm::CONFIGURE])]
}

async fn point(cx: &Context, name: &str) -> Result<()> {
    kubeadm::phase(cx, name, CONFIG, "upload-config/kubeadm", &[]).await?;
    let node = cx.node(name)?;
    let old = node.command(["pgrep", "-x", "kube-apiserver"]).output().await?.stdout;
    kubeadm::phase(cx, name, BOOTSTRAP, "control-plane/apiserver", &[]).await?;
    // It stops listening at once, and would then spend half a minute waiting for its watches to end.
    node.command(["sh", "-c", r#"sleep 2; kill -KILL "$@""#, "end"])
        .args(old.lines())
        .output()
        .await?;
    probe::until(node, &["argument", &servers_flag(cx)]).await?;
    control_plane::await_api(cx, name, Stage::Ready).await
}

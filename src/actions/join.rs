//! Bringing nodes into the cluster. They hold their credentials already, so none runs `kubeadm join`.

use std::time::Duration;

use futures::FutureExt;
use serde_json::json;

use super::kubeadm::{self, BOOTSTRAP};
use super::node_files::HOLD;
use super::{Context, Task, balancer, control_plane, probe};
use crate::config::Role;
use crate::deadline;
use crate::error::Result;
use crate::pipeline::Selector::{Nodes, Workers};

const KUBELET_CONFIG: &str = "kubelet-config";
const KUBELET: &str = "kubelet";
pub const JOIN: &str = "join";

/// A control plane's kubelet that takes longer is backing off from an API that was not there, and a
/// new one registers sooner.
const PATIENCE: Duration = Duration::from_millis(2500);

pub fn tasks() -> Vec<Task> {
    vec![
        Task::on(Workers, KUBELET_CONFIG, "Configuring workers", |cx, n| configure(cx, n).boxed())
            .after_own(&[kubeadm::CONFIGURE]),
        Task::on(Workers, KUBELET, "Starting workers", |cx, n| release(cx, n).boxed())
            .after_own(&[KUBELET_CONFIG])
            .after(&[control_plane::SERVING, balancer::BALANCER]),
        Task::on(Nodes, JOIN, "Joining nodes", |cx, n| join(cx, n).boxed())
            .after_own(&[KUBELET])
            .after(&[control_plane::SERVING, balancer::BALANCER])
            .waits(),
    ]
}

async fn configure(cx: &Context, name: &str) -> Result<()> {
    kubeadm::phase(cx, name, BOOTSTRAP, "kubelet-start", &[]).await.map(drop)
}

async fn release(cx: &Context, name: &str) -> Result<()> {
    let script = r#"rm -f "$0" && exec systemctl start kubelet"#;
    cx.node(name)?.command(["sh", "-c", script, HOLD]).run().await.map(drop)
}

/// Waits for the kubelet to register, then marks its node as kubeadm would have.
async fn join(cx: &Context, name: &str) -> Result<()> {
    let effective = cx.effective(name)?;
    let mut patch = json!({"metadata": {"labels": {}, "annotations": {}}});
    // Later versions of kubeadm read the socket from a file on the node.
    if cx.member(name)?.version.get()?.minor < 34 {
        patch["metadata"]["annotations"]["kubeadm.alpha.kubernetes.io/cri-socket"] =
            json!(effective.cri_socket);
    }
    if cx.node_spec(name)?.role == Role::ControlPlane
        && !kubeadm::skips(effective, "mark-control-plane")
    {
        let labels = &mut patch["metadata"]["labels"];
        labels["node-role.kubernetes.io/control-plane"] = json!("");
        if cx.spec.nodes.len() > 1 {
            labels["node.kubernetes.io/exclude-from-external-load-balancers"] = json!("");
        }
    }
    if let Some(ranges) = cx.pod_ranges_of(name) {
        patch["spec"] = json!({"podCIDR": ranges.first(), "podCIDRs": ranges});
    }
    let (api, node) = (cx.api()?, cx.node(name)?);
    let joined = async {
        let mut registered = std::pin::pin!(api.await_node(&effective.node_name));
        if cx.node_spec(name)?.role == Role::Worker {
            registered.await;
        } else if tokio::time::timeout(PATIENCE, &mut registered).await.is_err() {
            node.command(["systemctl", "restart", "kubelet"]).run().await?;
            registered.await;
        }
        api.patch_node(&effective.node_name, &patch).await
    };
    let joined = deadline::within(deadline::secs(170), "the kubelet to register its node", joined);
    probe::unless_crashing(&[node], probe::Suspects::Units, joined).await
}

//! Bringing nodes into the cluster. They hold their credentials already, so none runs `kubeadm join`.

use futures::FutureExt;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use super::kubeadm::{self, BOOTSTRAP};
use super::node_files::HOLD;
use super::{Context, Task, balancer, control_plane, credentials, probe};
use crate::config::Role;
use crate::deadline;
use crate::error::Result;
use crate::pipeline::Selector::{Nodes, Workers};

const KUBELET_CONFIG: &str = "kubelet-config";
const KUBELET: &str = "kubelet";
pub const JOIN: &str = "join";

pub fn tasks() -> Vec<Task> {
    vec![
        Task::on(Workers, KUBELET_CONFIG, "Configuring workers", |cx, n| configure(cx, n).boxed())
            .after_own(&[kubeadm::CONFIGURE]),
        Task::on(Workers, KUBELET, "Starting workers", |cx, n| release(cx, n).boxed())
            .after_own(&[KUBELET_CONFIG])
            .after(&[control_plane::SERVING, balancer::BALANCER]),
        Task::on(Nodes, JOIN, "Joining nodes", |cx, n| join(cx, n).boxed())
            .after_own(&[KUBELET, control_plane::CONTROLLERS])
            .after(&[control_plane::API, balancer::BALANCER])
            .waits(),
    ]
}

async fn configure(cx: &Context, name: &str) -> Result<()> {
    kubeadm::phase(cx, name, BOOTSTRAP, "kubelet-start", &[]).await?;
    cx.node(name)?.write(&credentials::worker_ca(cx, name).await?).await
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
    if cx.node_spec(name)?.role == Role::ControlPlane
        && !cx.api()?.has::<Node>(&effective.node_name).await?
    {
        // The kubelet is backing off from an API that was not there. A new one registers at once.
        cx.node(name)?.command(["systemctl", "restart", "kubelet"]).run().await?;
    }
    let joined = cx.api()?.patch_node_when_registered(&effective.node_name, &patch);
    let joined = deadline::within(deadline::secs(170), "the kubelet to register its node", joined);
    probe::unless_crashing(&[cx.node(name)?], probe::Suspects::Units, joined).await
}

//! Bringing nodes into the cluster. They hold their credentials already, so none runs `kubeadm join`.

use std::time::Duration;

use futures::FutureExt;
use serde_json::json;

use super::kubeadm::{self, BOOTSTRAP};
use super::node_files::HOLD;
use super::{Context, Task, balancer, control_plane, marks, probe};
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

/// For a new cluster.
pub fn tasks() -> Vec<Task> {
    let needs = [control_plane::SERVING, balancer::BALANCER];
    vec![configuring(), releasing().after(&needs), joining().after(&needs)]
}

pub(super) fn configuring() -> Task {
    Task::on(Workers, KUBELET_CONFIG, "Configuring workers", |cx, n| configure(cx, n).boxed())
        .after_own(&[kubeadm::CONFIGURE])
}

pub(super) fn releasing() -> Task {
    Task::on(Workers, KUBELET, "Starting workers", |cx, n| release(cx, n).boxed())
        .after_own(&[KUBELET_CONFIG])
}

pub(super) fn joining() -> Task {
    Task::on(Nodes, JOIN, "Joining nodes", |cx, n| join(cx, n).boxed())
        .after_own(&[KUBELET])
        .waits()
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
    let mut patch = json!({});
    // Later versions of kubeadm read the socket from a file on the node.
    if cx.member(name)?.version.get()?.minor < 34 {
        patch["metadata"]["annotations"]["kubeadm.alpha.kubernetes.io/cri-socket"] =
            json!(effective.cri_socket);
    }
    patch["metadata"]["labels"] =
        json!(marks::role_labels(&cx.spec, cx.node_spec(name)?, effective));
    if let Some(ranges) = cx.pod_ranges_of(name) {
        patch["spec"] = json!({"podCIDR": ranges.first(), "podCIDRs": ranges});
    }
    let (api, node) = (cx.api()?, cx.node(name)?);
    let joined = async {
        let mut registered = std::pin::pin!(api.await_node(&effective.node_name));
        if cx.node_spec(name)?.role == Role::Worker || !cx.existing.is_empty() {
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

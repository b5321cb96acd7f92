//! Getting a kubelet registered. It holds its credentials already, so none runs `kubeadm join`.

use ipnet::IpNet;
use serde_json::json;

use super::kubeadm_node::KubeadmNode;
use super::probe::{self, CrashScope};
use crate::base::deadline;
use crate::base::error::Result;
use crate::base::script::script;
use crate::config::ClusterSpec;
use crate::kube::Api;
use crate::render::marks;
use crate::render::paths::HOLD;

pub async fn configure(machine: &KubeadmNode) -> Result<()> {
    if machine.effective.skips("kubelet-start") {
        return Ok(());
    }
    machine.start_kubelet_with(&["init", "phase", "kubelet-start"], &[]).await
}

/// Starts a worker's kubelet, which was held back.
pub async fn release(worker: &KubeadmNode) -> Result<()> {
    worker.node.command(script!("start-kubelet")).args([HOLD]).run().await.map(drop)
}

/// Waits for the kubelet to register.
pub async fn await_node(
    KubeadmNode { node, effective, .. }: &KubeadmNode,
    api: &Api,
) -> Result<()> {
    let registered = async {
        api.await_node(&effective.node_name).await;
        Ok(())
    };
    let registered =
        deadline::within(deadline::secs(170), "the kubelet to register its node", registered);
    probe::unless_crashing(&[node], CrashScope::Units, registered).await
}

/// Marks a new node as kubeadm would have.
pub async fn mark(
    spec: &ClusterSpec,
    machine: &KubeadmNode,
    api: &Api,
    pod_ranges: Option<&[IpNet]>,
) -> Result<()> {
    let effective = &machine.effective;
    let mut patch = json!({});
    // Later versions of kubeadm read the socket from a file on the node.
    if machine.version.minor < 34 {
        patch["metadata"]["annotations"]["kubeadm.alpha.kubernetes.io/cri-socket"] =
            json!(effective.cri_socket);
    }
    patch["metadata"]["labels"] = json!(marks::role_labels(spec, &machine.spec, effective));
    if let Some(ranges) = pod_ranges {
        patch["spec"] = json!({"podCIDR": ranges.first(), "podCIDRs": ranges});
    }
    api.patch_node(&effective.node_name, &patch).await
}

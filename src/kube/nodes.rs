//! Node objects.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::Value;

use super::api::{Api, unless_gone};
use super::retry::retry;
use crate::base::error::{Result, WrapErr};

/// The annotation that tells our cordons from the user's, which we never lift.
pub const CORDONED: &str = "kindrs.io/cordoned";

pub fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Returns whether Kubernetes puts this taint on a node that is down.
pub fn says_down(taint: &Taint) -> bool {
    matches!(taint.key.as_str(), "node.kubernetes.io/not-ready" | "node.kubernetes.io/unreachable")
}

pub fn is_tainted_as_down(node: &Node) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(says_down)
}

/// Returns the container that a Node stands for. A patch can change the Node's name, but its
/// provider ID stays.
pub fn container_of<'a>(node: &'a Node, cluster: &str) -> Option<&'a str> {
    let provider = node.spec.as_ref()?.provider_id.as_ref()?.strip_prefix("kind://")?;
    let (_engine, path) = provider.split_once('/')?;
    path.strip_prefix(cluster)?.strip_prefix('/')
}

impl Api {
    fn node_api(&self) -> kube::Api<Node> {
        kube::Api::all(self.client.clone())
    }

    pub async fn node(&self, name: &str) -> Result<Option<Node>> {
        let nodes = self.node_api();
        retry(|| nodes.get_opt(name)).await.wrap_err_with(|| format!("cannot read the node {name}"))
    }

    /// Waits until the node's kubelet has reported. Has no timeout; the caller must set one.
    pub async fn await_node(&self, name: &str) {
        // A clone has its Nodes from the start, without their conditions.
        let exists = |node: Option<&Node>| {
            node.and_then(|node| node.status.as_ref()?.conditions.as_ref()).is_some()
        };
        while kube::runtime::wait::await_condition(self.node_api(), name, exists).await.is_err() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Applies a merge patch.
    pub async fn patch_node(&self, name: &str, patch: &Value) -> Result<()> {
        let nodes = self.node_api();
        let params = PatchParams::default();
        let patch = Patch::Merge(patch);
        let patched = retry(|| nodes.patch(name, &params, &patch)).await;
        patched.map(drop).wrap_err_with(|| format!("cannot change the node {name}"))
    }

    /// Applies a merge patch that depends on what the node has, again if that changes meanwhile. An
    /// absent node is fine.
    pub async fn edit_node(&self, name: &str, patch: impl Fn(&Node) -> Value) -> Result<()> {
        let nodes = self.node_api();
        let edit = async || {
            let node = nodes.get(name).await?;
            let mut patch = patch(&node);
            patch["metadata"]["resourceVersion"] = node.metadata.resource_version.into();
            nodes.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await
        };
        unless_gone(retry(edit).await).wrap_err_with(|| format!("cannot change the node {name}"))
    }

    /// Deletes a Node, if it exists.
    pub async fn delete_node(&self, name: &str) -> Result<()> {
        let nodes = self.node_api();
        let params = DeleteParams::default();
        let deleted = retry(async || unless_gone(nodes.delete(name, &params).await));
        deleted.await.wrap_err_with(|| format!("cannot delete the node {name}"))
    }
}

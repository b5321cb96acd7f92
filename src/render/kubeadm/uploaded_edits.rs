//! Applying a user's edits of the ConfigMaps `kubeadm-config` and `kubelet-config`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::documents::{Documents, first_control_plane};
use super::facts::Facts;
use crate::base::error::Result;
use crate::config::{ClusterSpec, NodeSpec};
use crate::render::edits;

/// Merge patches, by which the cluster's copies differ from what its spec gives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UploadedEdits {
    pub(super) cluster: Option<Value>,
    pub(super) kubelet: Option<Value>,
}

impl UploadedEdits {
    /// Applies the edits. The kubelet patches that only this node has still win.
    pub(super) fn apply(
        &self,
        documents: &mut Documents,
        spec: &ClusterSpec,
        node: &NodeSpec,
        facts: &Facts,
    ) -> Result<()> {
        if let Some(patch) = &self.cluster {
            json_patch::merge(&mut documents.cluster, patch);
        }
        let Some(patch) = &self.kubelet else { return Ok(()) };
        let first = first_control_plane(spec)?;
        let bare = NodeSpec { kubeadm_patches: first.kubeadm_patches.clone(), ..node.clone() };
        let usual = Documents::build(spec, &bare, facts, &mut Vec::new())?.kubelet;
        let own = edits::between(&[&usual], &documents.kubelet);
        for patch in [patch].into_iter().chain(&own) {
            json_patch::merge(&mut documents.kubelet, patch);
        }
        Ok(())
    }
}

//! Which volume a claim needs.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;

use crate::render::volumes::{Directory, PROVISIONER, Place, Root};

/// The namespace of the volume provisioner and its helper pods.
pub(super) const STORAGE_NAMESPACE: &str = "local-path-storage";
/// Where the scheduler names the node of a claim's first pod.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Returns a claim's class and place, `None` while it is not local-path's to serve, or the reason
/// if it never can be. `anywhere` is the node for a directory that all nodes share.
pub fn demand<'a>(
    claim: &PersistentVolumeClaim,
    classes: &'a [StorageClass],
    anywhere: &str,
) -> Option<Result<(&'a StorageClass, Place), &'static str>> {
    let spec = claim.spec.as_ref()?;
    let volume = awaited_volume(claim)?;
    // The annotation is the older way to name a class, and wins.
    let class = claim.annotations().get("volume.beta.kubernetes.io/storage-class");
    let class = class.or(spec.storage_class_name.as_ref())?;
    let class = classes.iter().find(|known| known.name_any() == *class)?;
    if class.provisioner != PROVISIONER {
        return None;
    }
    let node = claim.annotations().get(SELECTED_NODE).map(String::as_str);
    // Until a pod is scheduled, the claim may yet be bound to a volume that somebody else made.
    if node.is_none() && class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer") {
        return None;
    }
    if let Some(reason) = refusal(spec) {
        return Some(Err(reason));
    }
    let is_for_many = spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many"));
    let (root, node) =
        if is_for_many { (Root::Shared, Some(anywhere)) } else { (Root::Local, node) };
    let Some(node) = node.map(str::to_owned) else {
        return Some(Err("a local volume needs a node: use a StorageClass whose \
                         volumeBindingMode is WaitForFirstConsumer"));
    };
    let directory = Directory::new(root, &volume, &claim.namespace()?, &claim.name_any());
    Some(Ok((class, Place { volume, node, directory })))
}

pub fn bound_volume(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref()
}

/// Returns the name of the volume to make, if the claim still needs one.
pub fn awaited_volume(claim: &PersistentVolumeClaim) -> Option<String> {
    let waiting = bound_volume(claim).is_none() && claim.metadata.deletion_timestamp.is_none();
    claim.uid().filter(|_| waiting).map(|uid| format!("pvc-{uid}"))
}

fn refusal(spec: &PersistentVolumeClaimSpec) -> Option<&'static str> {
    if spec.volume_mode.as_deref() == Some("Block") {
        Some("a local volume is a directory: ask for volumeMode Filesystem")
    } else if spec.selector.is_some() {
        Some("a new volume cannot match a selector: remove it, or create the volume yourself")
    } else if spec.data_source.is_some() || spec.data_source_ref.is_some() {
        Some("a local volume starts empty: remove the data source, unless a populator serves it")
    } else {
        None
    }
}

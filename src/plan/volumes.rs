//! Which volume a claim needs.

use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, TypedObjectReference,
};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;

use crate::render::volumes::{Directory, PROVISIONER, Place, Root};

/// The namespace of the volume provisioner and its helper pods.
pub const STORAGE_NAMESPACE: &str = "local-path-storage";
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
    let class = local_class(claim, classes)?;
    let node = claim.annotations().get(SELECTED_NODE).map(String::as_str);
    // Until a pod is scheduled, the claim may yet be bound to a volume that somebody else made.
    if node.is_none() && class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer") {
        return None;
    }
    if let Some(reason) = refusal(spec) {
        return Some(Err(reason));
    }
    let (root, node) =
        if is_for_many(claim) { (Root::Shared, Some(anywhere)) } else { (Root::Local, node) };
    let Some(node) = node.map(str::to_owned) else {
        return Some(Err("a local volume needs a node: use a StorageClass whose \
                         volumeBindingMode is WaitForFirstConsumer"));
    };
    let directory = Directory::new(root, &volume, &claim.namespace()?, &claim.name_any());
    Some(Ok((class, Place { volume, node, directory })))
}

/// Returns a claim's class, if that is one of local-path's.
pub fn local_class<'a>(
    claim: &PersistentVolumeClaim,
    classes: &'a [StorageClass],
) -> Option<&'a StorageClass> {
    // The annotation is the older way to name a class, and wins.
    let name = claim.annotations().get("volume.beta.kubernetes.io/storage-class");
    let name = name.or(claim.spec.as_ref()?.storage_class_name.as_ref())?;
    classes.iter().find(|class| class.name_any() == *name && class.provisioner == PROVISIONER)
}

pub fn is_for_many(claim: &PersistentVolumeClaim) -> bool {
    let mut modes = claim.spec.iter().flat_map(|spec| &spec.access_modes).flatten();
    modes.any(|mode| mode.ends_with("Many"))
}

/// The API server fills in this field from `dataSource`.
pub fn data_source(claim: &PersistentVolumeClaim) -> Option<&TypedObjectReference> {
    claim.spec.as_ref()?.data_source_ref.as_ref()
}

pub fn bound_volume(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref()
}

/// Returns the name of the volume to make, if the claim still needs one.
pub fn awaited_volume(claim: &PersistentVolumeClaim) -> Option<String> {
    let waiting = bound_volume(claim).is_none() && claim.metadata.deletion_timestamp.is_none();
    let suffix = if data_source(claim).is_some() { "-copy" } else { "" };
    usual_volume(claim).filter(|_| waiting).map(|name| name + suffix)
}

/// Returns the name that any provisioner gives a claim's volume.
pub fn usual_volume(claim: &PersistentVolumeClaim) -> Option<String> {
    claim.uid().map(|uid| format!("pvc-{uid}"))
}

fn refusal(spec: &PersistentVolumeClaimSpec) -> Option<&'static str> {
    if spec.volume_mode.as_deref() == Some("Block") {
        Some("a local volume is a directory: ask for volumeMode Filesystem")
    } else if spec.selector.is_some() {
        Some("a new volume cannot match a selector: remove it, or create the volume yourself")
    } else if spec
        .data_source_ref
        .as_ref()
        .is_some_and(|source| source.kind != "PersistentVolumeClaim" || source.namespace.is_some())
    {
        Some(
            "only a claim of this namespace can be copied: remove the data source, unless a populator serves it",
        )
    } else {
        None
    }
}

//! Which clusters begin with the same built-in objects.

use serde_json::{Value, json};

use super::documents::Documents;
use crate::config::{ClusterSpec, Role};

/// Flags of the API server that change where or how objects are stored.
const STORAGE_FLAGS: [&str; 3] = ["etcd-", "storage-", "encryption-"];

/// Returns the text that, with the image, determines the built-in objects. Returns `None` if files
/// or data that cannot be seen from here affect them.
pub(super) fn settings(documents: &Documents, spec: &ClusterSpec) -> Option<String> {
    let cluster = &documents.cluster;
    let server = &cluster["apiServer"];
    let controllers = &cluster["controllerManager"];
    let mut flags = server["extraArgs"].as_object().into_iter().flat_map(|flags| flags.keys());
    let is_stored_otherwise = flags.any(|flag| STORAGE_FLAGS.iter().any(|s| flag.starts_with(s)));
    let unseen: [&Value; 5] = [
        &documents.init["patches"],
        &server["extraVolumes"],
        &server["extraEnvs"],
        &cluster["etcd"]["local"]["dataDir"],
        &cluster["etcd"]["local"]["extraArgs"]["data-dir"],
    ];
    let etcd = spec.etcd_role();
    let has_other_data = (etcd != Role::Etcd && documents.has_external_etcd())
        || spec.with_role(etcd).any(|node| node.is_mounted("/var/lib/etcd/member"));
    let first = spec.control_planes().next()?;
    if is_stored_otherwise
        || has_other_data
        || unseen.iter().any(|field| !field.is_null())
        || spec.control_planes().any(|node| node.image != first.image)
    {
        return None;
    }
    let fields = ["kubernetesVersion", "imageRepository", "featureGates"].map(|f| &cluster[f]);
    let skipped = &documents.init["skipPhases"];
    Some(json!([fields, server["extraArgs"], controllers, skipped]).to_string())
}

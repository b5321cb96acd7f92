//! Volumes that are directories on nodes, in the form that local-path-provisioner gives them.

use std::str::FromStr;

use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::paths::SHARED;

pub const PROVISIONER: &str = "rancher.io/local-path";
/// Keeps a volume that is deleted before its claim until its directory is gone.
pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
pub const NODE: &str = "local.path.provisioner/selected-node";
pub const LOCAL: &str = "/var/local-path-provisioner";

/// Where directories lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Root {
    /// The directory is on one node.
    Local,
    /// The directory is in the volume that all nodes have mounted.
    Shared,
}

impl Root {
    pub fn path(self) -> &'static str {
        match self {
            Self::Local => LOCAL,
            Self::Shared => SHARED,
        }
    }
}

/// A name directly under a root. Nothing else can be named, so nothing else can be removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Directory {
    pub root: Root,
    name: String,
}

impl Directory {
    /// Puts the claim in the name too, for people who look for their data.
    pub fn new(root: Root, volume: &str, namespace: &str, claim: &str) -> Self {
        const NAME_MAX: usize = 255;
        Self {
            root,
            name: format!("{volume}_{namespace}_{claim}").chars().take(NAME_MAX).collect(),
        }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.root.path(), self.name)
    }
}

impl FromStr for Directory {
    type Err = &'static str;

    fn from_str(path: &str) -> Result<Self, Self::Err> {
        let (parent, name) = path.rsplit_once('/').unwrap_or_default();
        let root = [Root::Local, Root::Shared].into_iter().find(|root| root.path() == parent);
        let root = root.filter(|_| name.starts_with("pvc-"));
        let root =
            root.ok_or("a volume's directory starts with pvc-, and lies directly under a root")?;
        Ok(Self { root, name: name.to_owned() })
    }
}

/// Where a volume's data is.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub volume: String,
    /// The node that has the directory or, for a shared one, works on it.
    pub node: String,
    pub directory: Directory,
}

impl Place {
    pub fn volume_for(
        &self,
        claim: &PersistentVolumeClaim,
        class: &StorageClass,
        node: &Node,
    ) -> Value {
        let wanted = claim.spec.clone().unwrap_or_default();
        let key = "kubernetes.io/hostname";
        let hostname = node.labels().get(key).unwrap_or(&self.node);
        let on_node = match self.directory.root {
            Root::Local => json!({ "key": key, "operator": "In", "values": [hostname] }),
            Root::Shared => json!({ "key": key, "operator": "Exists" }),
        };
        // As in local-path-provisioner. The kubelet applies fsGroup only to a local volume.
        let kind =
            claim.annotations().get("volumeType").or(class.annotations().get("defaultVolumeType"));
        let (kind, source) = match kind.is_some_and(|kind| kind.eq_ignore_ascii_case("hostPath")) {
            true => {
                ("hostPath", json!({ "path": self.directory.path(), "type": "DirectoryOrCreate" }))
            }
            false => ("local", json!({ "path": self.directory.path() })),
        };
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {
                "name": self.volume,
                "annotations": { PROVISIONED_BY: PROVISIONER, NODE: self.node },
                "finalizers": [FINALIZER],
            },
            "spec": {
                "claimRef": claim.object_ref(&()),
                "storageClassName": class.name_any(),
                "persistentVolumeReclaimPolicy": class.reclaim_policy,
                "accessModes": wanted.access_modes,
                "capacity": wanted.resources.and_then(|resources| resources.requests),
                kind: source,
                "nodeAffinity": {
                    "required": { "nodeSelectorTerms": [{ "matchExpressions": [on_node] }] },
                },
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_volume_under_the_root_is_a_directory() {
        for root in [Root::Local, Root::Shared] {
            let at = |rest: &str| format!("{}{rest}", root.path()).parse::<Directory>().ok();
            assert_eq!(at("/pvc-1_a_b"), Some(Directory::new(root, "pvc-1", "a", "b")));
            for rest in ["", "/", "/..", "/pvc-1/../..", "/../pvc-1", "-other/pvc-1", "/data"] {
                assert_eq!(at(rest), None, "{rest}");
            }
        }
    }
}

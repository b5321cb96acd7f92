//! Which volume a claim needs, and whether the host may make it ahead of the provisioner.

use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, PersistentVolumeClaimSpec};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::available::text;
use crate::render::volumes::{Directory, PROVISIONER, Place, Root};

/// Where the scheduler names the node of a claim's first pod.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// The class that node images bring.
pub const STANDARD: &str = "standard";

/// None while the claim is not local-path's to serve, and the reason if it never can be. `anywhere` is
/// the node for a directory that all nodes share.
pub fn demand<'a>(
    claim: &PersistentVolumeClaim,
    classes: &'a [StorageClass],
    anywhere: &str,
) -> Option<Result<(&'a StorageClass, Place), &'static str>> {
    let (spec, volume) = (claim.spec.as_ref()?, awaited_volume(claim)?);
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

/// The name of the volume to make, if the claim still needs one.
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

/// A cluster's storage add-on, as it is now.
pub struct Addon {
    pub class: StorageClass,
    pub deployment: Value,
    /// Ours has none.
    pub config: Option<Value>,
}

impl Addon {
    /// The directory and the object that it would make for a claim whose pod goes to `node`. None
    /// unless that is certain, so any setting that is not the image's default rules it out.
    pub fn foresee(
        &self,
        claim: &PersistentVolumeClaim,
        node: &Node,
    ) -> Option<(Directory, Value)> {
        let (class, place) = demand(claim, std::slice::from_ref(&self.class), "")?.ok()?;
        let mut volume = place.volume_for(claim, class, node);
        if !self.is_ours() {
            // Its older versions would never remove that.
            volume["metadata"]["finalizers"] = json!([]);
        }
        let is_plain = place.directory.root == Root::Local
            && self.has_default_class()
            && self.deployment["metadata"]["generation"] == 1
            && (self.is_ours() || self.config.as_ref().is_some_and(is_default_config));
        is_plain.then_some((place.directory, volume))
    }

    /// Without this mark, an earlier one of ours may reset a directory's mode, or never remove it.
    fn is_ours(&self) -> bool {
        self.deployment["metadata"]["annotations"]["kindrs.io/adopts-volumes"] == "true"
    }

    fn has_default_class(&self) -> bool {
        let mut annotations = self.class.annotations().clone();
        annotations.remove("storageclass.kubernetes.io/is-default-class");
        self.class.parameters.is_none()
            && json!(annotations) == json!({"defaultVolumeType": "local"})
    }
}

/// Whether local-path-provisioner makes plain directories under the usual root.
fn is_default_config(config: &Value) -> bool {
    let paths = json!({"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [Root::Local.path()]});
    let settings = serde_json::from_str::<Value>(text(&config["data"]["config.json"]));
    let script = text(&config["data"]["setup"]).lines();
    let commands = script.filter(|line| !line.starts_with("#!") && *line != "set -eu");
    settings.is_ok_and(|settings| settings == json!({"nodePathMap": [paths]}))
        && commands.eq([r#"mkdir -m 0777 -p "$VOL_DIR""#])
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    /// The finalizers of the volume that is foreseen, after this change to an official image's cluster.
    fn foreseen(patch: Value) -> Option<usize> {
        let settings = r#"{"nodePathMap": [
            {"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/var/local-path-provisioner"]}]}"#;
        let mut all = json!({
            "class": {
                "metadata": {"name": STANDARD, "annotations": {"defaultVolumeType": "local"}},
                "provisioner": PROVISIONER,
                "volumeBindingMode": "WaitForFirstConsumer",
            },
            "deployment": {"metadata": {"generation": 1}},
            "config": {"data": {"config.json": settings, "setup": "set -eu\nmkdir -m 0777 -p \"$VOL_DIR\""}},
            "claim": {
                "metadata": {"namespace": "shop", "name": "data", "uid": "1", "annotations": {SELECTED_NODE: "a"}},
                "spec": {"storageClassName": STANDARD, "accessModes": ["ReadWriteOnce"]},
            },
        });
        json_patch::merge(&mut all, &patch);
        let addon = Addon {
            class: from_value(all["class"].take()).unwrap(),
            deployment: all["deployment"].take(),
            config: all.get("config").cloned(),
        };
        let (directory, volume) =
            addon.foresee(&from_value(all["claim"].take()).unwrap(), &Node::default())?;
        assert_eq!(directory.path(), "/var/local-path-provisioner/pvc-1_shop_data");
        volume["metadata"]["finalizers"].as_array().map(Vec::len)
    }

    #[test]
    fn a_volume_is_foreseen_as_each_provisioner_would_make_it() {
        assert_eq!(foreseen(json!({})), Some(0));
        let manifest = include_str!("../../images/node/manifests/default-storage.yaml");
        let objects = crate::base::yaml::documents(manifest).unwrap();
        let ours = objects.iter().find(|object| object["kind"] == "Deployment");
        assert_eq!(foreseen(json!({"config": null, "deployment": ours})), Some(1));
    }

    #[test]
    fn anything_but_the_default_is_left_to_the_provisioner() {
        for patch in [
            json!({"config": null}),
            json!({"config": {"data": {"config.json": r#"{"sharedFileSystemPath": "/mnt"}"#}}}),
            json!({"config": {"data": {"setup": "mkdir -m 0700 -p \"$VOL_DIR\""}}}),
            json!({"deployment": {"metadata": {"generation": 2}}}),
            json!({"class": {"parameters": {"pathPattern": "a"}}}),
            json!({"class": {"metadata": {"annotations": {"defaultVolumeType": null}}}}),
            json!({"class": {"metadata": {"annotations": {"userPattern": "1"}}}}),
            json!({"class": {"provisioner": "example.com/other"}}),
            json!({"claim": {"metadata": {"annotations": null}}}),
            json!({"claim": {"spec": {"storageClassName": "other"}}}),
            json!({"claim": {"spec": {"accessModes": ["ReadWriteMany"]}}}),
            json!({"claim": {"spec": {"volumeMode": "Block"}}}),
            json!({"claim": {"spec": {"volumeName": "by-hand"}}}),
        ] {
            assert_eq!(foreseen(patch.clone()), None, "{patch}");
        }
    }
}

//! Making claims' volumes ahead of the cluster's provisioner.
//!
//! A provisioner makes each directory with a pod, which starts behind the step's other pods and is seen
//! to have ended seconds later. It accepts a volume that exists by then, and removes it as its own.
//! See `provisionFor` in <https://github.com/rancher/local-path-provisioner/blob/v0.0.34/provisioner.go>.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::speedup::About;
use crate::base::error::{Report, Result, message};
use crate::base::verbose;
use crate::plan::available::text;
use crate::plan::volumes::{SELECTED_NODE, awaited_volume, data_source, demand};
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::render::volumes::{Directory, Root};

pub const ABOUT: About = About { name: "host-volumes", checked: None };

/// The class that node images bring.
const STANDARD: &str = "standard";
const DEPLOYMENT: &str =
    "/apis/apps/v1/namespaces/local-path-storage/deployments/local-path-provisioner";
const CONFIG: &str = "/api/v1/namespaces/local-path-storage/configmaps/local-path-config";
const AT_ONCE: usize = 8;

/// Serves claims until it is dropped. After a failure, the provisioner has its own try.
pub async fn serve_all(env: &Env) -> Result<()> {
    let existing = &Existing::read(env, &[]).await?;
    let claims = existing.api().await?.changes::<PersistentVolumeClaim>();
    let one = async |claim: PersistentVolumeClaim| {
        if let Err(error) = serve(existing, &claim).await {
            leave_to_provisioner(&claim, &error);
        }
    };
    claims.for_each_concurrent(AT_ONCE, one).await;
    Ok(())
}

fn leave_to_provisioner(claim: &PersistentVolumeClaim, error: &Report) {
    let name = claim.name_any();
    let cause = message(error);
    tracing::debug!(target: verbose::STEPS, "leaving the claim {name} to the provisioner: {cause}");
}

async fn serve(existing: &Existing<'_>, claim: &PersistentVolumeClaim) -> Result<()> {
    let name = awaited_volume(claim).and(claim.annotations().get(SELECTED_NODE));
    let machine = existing.running().find(|machine| Some(&machine.effective.node_name) == name);
    let Some(machine) = machine else { return Ok(()) };
    let api = existing.api().await?;
    let class = format!("/apis/storage.k8s.io/v1/storageclasses/{STANDARD}");
    // Read for each claim, as the step itself may have changed them.
    let (Some(class), Some(deployment), config, Some(node)) = tokio::try_join!(
        api.fetch(&class),
        api.fetch(DEPLOYMENT),
        api.fetch(CONFIG),
        api.node(&machine.effective.node_name),
    )?
    else {
        return Ok(());
    };
    let addon = Addon { class: serde_json::from_str(&class.to_string())?, deployment, config };
    let Some((directory, volume)) = addon.foresee(claim, &node) else { return Ok(()) };
    machine.node.command(["mkdir", "--parents", "--mode=0777", &directory.path()]).run().await?;
    ABOUT.log_use(machine.name());
    api.create_missing(&[volume]).await
}

/// A cluster's storage add-on, as it is now.
struct Addon {
    class: StorageClass,
    deployment: Value,
    /// Ours has none.
    config: Option<Value>,
}

impl Addon {
    /// The directory and the object that it would make for a claim whose pod goes to `node`. None
    /// unless that is certain, so any setting that is not the image's default rules it out.
    fn foresee(&self, claim: &PersistentVolumeClaim, node: &Node) -> Option<(Directory, Value)> {
        let (class, place) = demand(claim, std::slice::from_ref(&self.class), "")?.ok()?;
        let mut volume = place.volume_for(claim, class, node);
        if !self.is_ours() {
            // Its older versions would never remove that.
            volume["metadata"]["finalizers"] = json!([]);
        }
        let is_plain = place.directory.root == Root::Local
            && data_source(claim).is_none()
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
    use crate::render::volumes::PROVISIONER;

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
            json!({"claim": {"spec": {"dataSourceRef": {"kind": "PersistentVolumeClaim", "name": "a"}}}}),
            json!({"claim": {"spec": {"volumeMode": "Block"}}}),
            json!({"claim": {"spec": {"volumeName": "by-hand"}}}),
        ] {
            assert_eq!(foreseen(patch.clone()), None, "{patch}");
        }
    }
}

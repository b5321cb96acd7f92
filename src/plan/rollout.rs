//! Which workloads have to restart for the images that were loaded.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::available::{Kind, Subject, container_statuses, has_ended, items, lack, pods_of, text};
use crate::image::load::inventory::Inventory;
use crate::image::load::normalize;

/// The kinds whose controllers replace pods when their template changes.
pub const KINDS: [Kind; 3] = [Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet];

pub struct Loaded<'a> {
    pub names: &'a BTreeSet<String>,
    /// The images in each node that was loaded, by the name of its Node object.
    pub nodes: BTreeMap<&'a str, Inventory>,
    /// Whether the nodes answer a pull with the loaded image.
    pub are_served: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Rollout {
    pub restart: Vec<Subject>,
    /// The pods to delete, as a StatefulSet replaces none while one is not ready.
    pub stuck: Vec<Value>,
    /// What keeps an old image, and why.
    pub left: Vec<String>,
}

impl Loaded<'_> {
    /// Returns whether a container names a loaded image, and does not run it. The pods say, and not
    /// what this load has changed, so a repeat restarts just what an earlier one left.
    fn is_outdated(&self, pod: &Value) -> bool {
        let Some(held) = self.nodes.get(text(&pod["spec"]["nodeName"])) else { return false };
        let lacks_it = |(container, name): (&Value, String)| {
            !container_statuses(pod).any(|status| {
                status["name"] == container["name"] && held.same(&name, text(&status["imageID"]))
            })
        };
        !has_ended(pod)
            && pod["metadata"]["deletionTimestamp"].is_null()
            && self.users(&pod["spec"]).any(lacks_it)
    }

    /// Returns the containers of a pod's spec that name a loaded image, each with that name.
    fn users<'p>(&self, spec: &'p Value) -> impl Iterator<Item = (&'p Value, String)> {
        let containers =
            ["initContainers", "containers"].into_iter().flat_map(|list| items(&spec[list]));
        let named = containers.map(|container| (container, normalize(text(&container["image"]))));
        named.filter(|(_, name)| self.names.contains(name))
    }

    /// Returns why a restart would not give a workload the loaded image.
    fn obstacle(&self, spec: &Value) -> Option<&'static str> {
        if spec["paused"] == true {
            Some("it is paused")
        } else if spec["updateStrategy"]["type"] == "OnDelete" {
            Some("its update strategy is OnDelete, so delete its pods")
        } else if !self.are_served
            && self
                .users(&spec["template"]["spec"])
                .any(|(one, _)| one["imagePullPolicy"] == "Always")
        {
            Some(
                "it would pull the image from a registry; set its `imagePullPolicy` to IfNotPresent",
            )
        } else {
            None
        }
    }

    pub fn plan(&self, workloads: &[(Kind, Value)], pods: &[Value]) -> Rollout {
        let mut rollout = Rollout::default();
        let mut covered = BTreeSet::new();
        for (kind, workload) in workloads {
            let own = pods_of(workload, pods);
            covered.extend(own.iter().map(|pod| text(&pod["metadata"]["uid"])));
            if !own.iter().any(|pod| self.is_outdated(pod)) {
                continue;
            }
            let subject = Subject::new(*kind, workload, "");
            match self.obstacle(&workload["spec"]) {
                Some(why) => rollout.left.push(format!("{subject} is not restarted: {why}")),
                None => {
                    rollout.restart.push(subject);
                    let is_stuck =
                        |pod: &&Value| *kind == Kind::StatefulSet && lack(Kind::Pod, pod).is_some();
                    rollout.stuck.extend(own.into_iter().filter(is_stuck).cloned());
                }
            }
        }
        for pod in pods.iter().filter(|pod| !covered.contains(text(&pod["metadata"]["uid"]))) {
            if self.is_outdated(pod) {
                let subject = Subject::new(Kind::Pod, pod, "");
                rollout.left.push(format!("{subject} is not restarted: it belongs to no Deployment, StatefulSet or DaemonSet"));
            }
        }
        rollout
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(image: &str, id: &str, node: &str) -> Value {
        json!({
            "metadata": {"uid": "1", "namespace": "a", "name": "web-1", "labels": {"app": "web"}},
            "spec": {"nodeName": node, "initContainers": [{"name": "main", "image": image}]},
            "status": {"initContainerStatuses": [{"name": "main", "imageID": id}]},
        })
    }

    /// With no `spec`, the pod stands alone.
    fn plan(spec: Option<Value>, pod: Value) -> String {
        let list = "docker.io/library/app:dev m new 1 B p -\nsha256:2 m new 1 B p -\nsha256:1 m old 1 B p -";
        let names = &["docker.io/library/app:dev".to_owned()].into();
        let workload = spec.map(|mut spec| {
            spec["selector"] = json!({"matchLabels": {"app": "web"}});
            (Kind::Deployment, json!({"metadata": {"namespace": "a", "name": "web"}, "spec": spec}))
        });
        let loaded =
            Loaded { names, nodes: [("worker", Inventory::parse(list))].into(), are_served: false };
        let Rollout { restart, left, .. } = loaded.plan(workload.as_slice(), &[pod]);
        restart.iter().map(ToString::to_string).chain(left).collect()
    }

    #[test]
    fn only_a_workload_whose_pods_lack_the_loaded_image_restarts() {
        for (image, id, node, expected) in [
            ("app:dev", "sha256:1", "worker", "Deployment a/web"),
            ("docker.io/app:dev", "", "worker", "Deployment a/web"),
            ("app:dev", "sha256:2", "worker", ""),
            ("app:other", "sha256:1", "worker", ""),
            ("app:dev", "sha256:1", "spared", ""),
        ] {
            assert_eq!(
                plan(Some(json!({})), pod(image, id, node)),
                expected,
                "{image} {id} {node}"
            );
        }
    }

    #[test]
    fn what_a_restart_would_not_help_is_named() {
        let always = json!({"containers": [{"image": "app:dev", "imagePullPolicy": "Always"}]});
        for (spec, words) in [
            (None, "Pod a/web-1 is not restarted"),
            (Some(json!({"paused": true})), "paused"),
            (Some(json!({"updateStrategy": {"type": "OnDelete"}})), "OnDelete"),
            (Some(json!({"template": {"spec": always}})), "imagePullPolicy"),
        ] {
            let plan = plan(spec, pod("app:dev", "sha256:1", "worker"));
            assert!(plan.contains(words), "{plan}");
        }
    }
}

//! On a sole node, makes the pods that cluster DNS needs, as their controllers would two seconds later.
//!
//! They have no owners, so those controllers adopt them and make no others in their place. Among more nodes,
//! the processor has no time to spare for that. See `IsPodUpdated` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controller/daemon/util/daemonset_util.go>, and
//! `FindNewReplicaSet` in <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controller/deployment/util/deployment_util.go>.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::speedup::{About, Speedup};
use crate::addons::standard;
use crate::base::error::{Result, message};
use crate::base::verbose;
use crate::config::ClusterSpec;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::{API_SECS, Stage};
use crate::provision::new_nodes::{NewNodes, NodeTask};
use crate::render::kubeadm::Effective;
use crate::render::managed::offset;
use crate::tasks::create::{Base, await_api};

pub const ABOUT: About = About { name: "first-pods", checked: Some(32..=37) };

pub struct FirstPods;

impl Extension for FirstPods {}

impl Speedup for FirstPods {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tasks(&self, spec: &ClusterSpec, base: &Base) -> Vec<NodeTask<'_>> {
        let task =
            NodeTask::new("first-pods", "Starting the first pods").waits().within(API_SECS + 60);
        let task = task.after([base.manifests, base.mark]).before([
            base.joined,
            base.addons,
            base.upload_config,
        ]);
        Vec::from_iter((spec.nodes.len() == 1).then(|| task.run(start)))
    }
}

async fn start(new: &NewNodes<'_>, _: &str) -> Result<()> {
    let first = new.first()?;
    let effective = &first.effective;
    // Pod ranges from the host also rule out patches to the add-ons.
    if new.pod_ranges.get().is_err()
        || !effective.taints.is_empty()
        || effective.external_cloud_provider
    {
        return Ok(());
    }
    let addons = new.addons.take();
    let install = async || standard::install(new, first, &addons).await;
    // Pods need the built-in roles and priority classes. A server that has those and is not ready may
    // still lack something else, such as the range for Services.
    if !new.has_built_in_objects.get() || install().await.is_err() {
        await_api(new, first.name(), Stage::Ready).await?;
        install().await?;
    }
    let mut objects = objects(&addons, &effective.node_name, rand::random);
    objects.extend(prerequisites(effective, &new.authorities.get()?.cluster.credential.cert));
    // The user's admission rules may refuse them. The controllers then have their own try.
    match first.api().await?.create_missing(&objects).await {
        Ok(()) => ABOUT.log_use(first.name()),
        Err(error) => {
            tracing::debug!(target: verbose::STEPS, "doing without first pods: {}", message(&error))
        }
    }
    Ok(())
}

/// Kubernetes makes the random parts of names from these letters.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// Returns what Kubernetes would have made before any pod. `ca` is the cluster's certificate.
fn prerequisites(effective: &Effective, ca: &str) -> [Value; 2] {
    let address = effective.service_subnets.first().map(|subnet| offset(subnet.network(), 1));
    [
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": "kube-system", "name": "kube-root-ca.crt"},
            "data": {"ca.crt": ca},
        }),
        // Without it, a container gets no KUBERNETES_SERVICE_HOST.
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "kubernetes", "labels": {"component": "apiserver", "provider": "kubernetes"}},
            "spec": {"clusterIP": address, "ports": [{"name": "https", "port": 443, "targetPort": effective.api_port}]},
        }),
    ]
}

/// Returns the first pods of a cluster's only node, which has no taints.
fn objects(addons: &[Value], node: &str, random: impl Fn() -> [u8; 5]) -> Vec<Value> {
    let mut objects = Vec::new();
    for addon in addons.iter().filter(|addon| addon["metadata"]["namespace"] == "kube-system") {
        let mut template = addon["spec"]["template"].clone();
        let name = addon["metadata"]["name"].as_str();
        let owner = match (addon["kind"].as_str(), name) {
            (Some("DaemonSet"), Some(name)) if tolerates_all(&template) => {
                // By this a DaemonSet knows a pod to be current, as well as by a hash that only it can make.
                template["metadata"]["labels"]["pod-template-generation"] = "1".into();
                name.to_owned()
            }
            (Some("Deployment"), Some("coredns")) => {
                // A Deployment knows its ReplicaSet by the template, whatever the hash.
                let hash = letters(&Sha256::digest(template.to_string())[..10]);
                template["metadata"]["labels"]["pod-template-hash"] = hash.as_str().into();
                objects.push(replica_set(addon, &hash, &template));
                format!("coredns-{hash}")
            }
            _ => continue,
        };
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"], "spec": template["spec"]});
        pod["metadata"]["namespace"] = "kube-system".into();
        pod["metadata"]["generateName"] = format!("{owner}-").into();
        pod["metadata"]["name"] = format!("{owner}-{}", letters(&random())).into();
        pod["spec"]["nodeName"] = node.into();
        objects.push(pod);
    }
    objects
}

fn letters(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()])).collect()
}

/// A DaemonSet's controller gives any other pod more tolerations.
fn tolerates_all(template: &Value) -> bool {
    template["spec"]["tolerations"]
        .as_array()
        .is_some_and(|all| all.contains(&json!({"operator": "Exists"})))
}

fn replica_set(deployment: &Value, hash: &str, template: &Value) -> Value {
    let replicas = deployment["spec"]["replicas"].as_u64().unwrap_or(1);
    let mut selector = deployment["spec"]["selector"].clone();
    selector["matchLabels"]["pod-template-hash"] = hash.into();
    json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {
            "namespace": "kube-system",
            "name": format!("coredns-{hash}"),
            "labels": template["metadata"]["labels"],
            "annotations": {
                "deployment.kubernetes.io/desired-replicas": replicas.to_string(),
                "deployment.kubernetes.io/max-replicas": (replicas + replicas.div_ceil(4)).to_string(),
            },
        },
        "spec": {"replicas": replicas, "selector": selector, "template": template},
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pods_that_their_controllers_will_keep_are_made() {
        let addon = |kind, name, tolerations: Value| {
            let labels = json!({"app": name});
            let template =
                json!({"metadata": {"labels": labels}, "spec": {"tolerations": tolerations}});
            let spec =
                json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
            json!({"kind": kind, "metadata": {"namespace": "kube-system", "name": name}, "spec": spec})
        };
        let addons = [
            addon("DaemonSet", "kube-proxy", json!([{"operator": "Exists"}])),
            addon("DaemonSet", "choosy", json!([{"operator": "Exists", "effect": "NoSchedule"}])),
            addon("Deployment", "coredns", json!([])),
            addon("Deployment", "other", json!([])),
        ];
        let made = objects(&addons, "node", || [0; 5]);
        let names: Vec<_> =
            made.iter().map(|object| object["metadata"]["name"].as_str().unwrap()).collect();
        let set = names[1];
        assert_eq!(names, ["kube-proxy-bbbbb", set, &format!("{set}-bbbbb")]);
        assert_eq!(
            made[0]["metadata"]["labels"],
            json!({"app": "kube-proxy", "pod-template-generation": "1"})
        );
        assert_eq!(made[1]["spec"]["selector"]["matchLabels"], made[2]["metadata"]["labels"]);
        assert_eq!(made[2]["spec"]["nodeName"], "node");
    }
}

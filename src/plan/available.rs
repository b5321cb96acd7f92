//! When workloads are available and webhooks can be asked, judged from the API's objects.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::count::count;

use super::usable::{Starts, since};

/// The kinds of object that take time to come to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    CustomResourceDefinition,
    Deployment,
    StatefulSet,
    DaemonSet,
    ReplicaSet,
    Pod,
    MutatingWebhookConfiguration,
    ValidatingWebhookConfiguration,
    #[serde(rename = "APIService")]
    ApiService,
}

impl Kind {
    pub const WORKLOADS: [Self; 5] =
        [Self::Deployment, Self::StatefulSet, Self::DaemonSet, Self::ReplicaSet, Self::Pod];
    /// The kinds that make the API server call a Service.
    pub const HOOKS: [Self; 3] = [
        Self::MutatingWebhookConfiguration,
        Self::ValidatingWebhookConfiguration,
        Self::ApiService,
    ];

    pub fn of(object: &Value) -> Option<Self> {
        let kind = Self::deserialize(&object["kind"]).ok()?;
        (object["apiVersion"] == kind.resource().0).then_some(kind)
    }

    /// Returns the kind's API version and plural name.
    fn resource(self) -> (&'static str, &'static str) {
        const ADMISSION: &str = "admissionregistration.k8s.io/v1";
        match self {
            Self::CustomResourceDefinition => {
                ("apiextensions.k8s.io/v1", "customresourcedefinitions")
            }
            Self::Deployment => ("apps/v1", "deployments"),
            Self::StatefulSet => ("apps/v1", "statefulsets"),
            Self::DaemonSet => ("apps/v1", "daemonsets"),
            Self::ReplicaSet => ("apps/v1", "replicasets"),
            Self::Pod => ("v1", "pods"),
            Self::MutatingWebhookConfiguration => (ADMISSION, "mutatingwebhookconfigurations"),
            Self::ValidatingWebhookConfiguration => (ADMISSION, "validatingwebhookconfigurations"),
            Self::ApiService => ("apiregistration.k8s.io/v1", "apiservices"),
        }
    }

    /// Returns the API path that lists this kind in one namespace, or in all.
    pub fn path(self, namespace: Option<&str>) -> String {
        let (version, plural) = self.resource();
        let root = if self == Self::Pod { "api" } else { "apis" };
        let scope = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        format!("/{root}/{version}{scope}/{plural}")
    }
}

/// An object to wait for. Snapshots store these.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
}

impl Subject {
    /// Uses `namespace` for an object that names none.
    pub fn new(kind: Kind, object: &Value, namespace: &str) -> Self {
        let namespace =
            Kind::WORKLOADS.contains(&kind).then(|| namespace_of(object, namespace).to_owned());
        Self { kind, namespace, name: text(&object["metadata"]["name"]).to_owned() }
    }

    pub fn all_in(objects: &[Value], namespace: &str) -> Vec<Self> {
        objects
            .iter()
            .filter_map(|object| Some(Self::new(Kind::of(object)?, object, namespace)))
            .collect()
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = serde_json::to_value(self.kind).unwrap_or_default();
        f.write_str(&title(text(&kind), self.namespace.as_deref(), &self.name))
    }
}

/// Returns what messages call an object.
pub fn title(kind: &str, namespace: Option<&str>, name: &str) -> String {
    namespace
        .map_or_else(|| format!("{kind} {name}"), |namespace| format!("{kind} {namespace}/{name}"))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the statuses of a pod's init containers, then those of its other containers.
pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    let status = &pod["status"];
    items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]))
}

pub(super) fn has_ended(pod: &Value) -> bool {
    ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
}

pub fn namespace_of<'a>(object: &'a Value, default: &'a str) -> &'a str {
    object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or(default)
}

fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

/// Returns the entry of `status.conditions` with this type, in any case.
pub fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"])
        .iter()
        .find(|entry| text(&entry["type"]).eq_ignore_ascii_case(name))
}

fn unless_true(object: &Value, name: &str) -> Option<String> {
    let found = condition(object, name);
    if found.is_some_and(|entry| entry["status"] == "True") {
        return None;
    }
    let why = found.and_then(|entry| entry["message"].as_str()).map(|why| format!(": {why}"));
    Some(format!("it is not {name}{}", why.unwrap_or_default()))
}

/// Returns whether a workload is top-level, and comes back after its node restarts.
pub fn stands_alone(kind: Kind, object: &Value) -> bool {
    let is_owned = !items(&object["metadata"]["ownerReferences"]).is_empty();
    let is_lasting = match kind {
        Kind::Pod => !is_owned && object["spec"]["restartPolicy"] == "Always",
        Kind::ReplicaSet => !is_owned,
        Kind::ApiService => !object["spec"]["service"].is_null(),
        _ => true,
    };
    is_lasting && object["metadata"]["deletionTimestamp"].is_null()
}

/// Returns how many ready pods a workload should have.
fn wanted(kind: Kind, object: &Value) -> i64 {
    match kind {
        Kind::DaemonSet => number(&object["status"]["desiredNumberScheduled"]),
        Kind::Pod => (object["status"]["phase"] != "Succeeded").into(),
        _ => number(&object["spec"]["replicas"]),
    }
}

/// Returns what the object's own status says is missing.
pub fn lack(kind: Kind, object: &Value) -> Option<String> {
    let spec = &object["spec"];
    let status = &object["status"];
    let wanted = wanted(kind, object);
    let (available, updated) = match kind {
        Kind::CustomResourceDefinition => return unless_true(object, "Established"),
        Kind::ApiService => return unless_true(object, "Available"),
        Kind::Pod => return unless_true(object, "Ready").filter(|_| wanted > 0),
        Kind::MutatingWebhookConfiguration | Kind::ValidatingWebhookConfiguration => {
            let lacks_ca = |hook: &&Value| {
                !hook["clientConfig"]["service"].is_null()
                    && text(&hook["clientConfig"]["caBundle"]).is_empty()
            };
            let hook = items(&object["webhooks"]).iter().find(lacks_ca)?;
            return Some(format!("its webhook {} has no caBundle", text(&hook["name"])));
        }
        Kind::DaemonSet => ("numberAvailable", "updatedNumberScheduled"),
        _ => ("availableReplicas", "updatedReplicas"),
    };
    if number(&status["observedGeneration"]) < number(&object["metadata"]["generation"]) {
        return Some("its controller has not seen it yet".to_owned());
    }
    let available = number(&status[available]);
    let updated = number(&status[updated]);
    let strategy = &spec["updateStrategy"];
    let rolls_out =
        kind != Kind::ReplicaSet && spec["paused"] != true && strategy["type"] != "OnDelete";
    let has_old_pods = updated < wanted - number(&strategy["rollingUpdate"]["partition"])
        || (kind == Kind::Deployment && number(&status["replicas"]) > updated);
    if available < wanted {
        Some(format!("{available} of {} available", count(wanted, "pod")))
    } else {
        (rolls_out && has_old_pods).then(|| "its pods are still being replaced".to_owned())
    }
}

/// Returns why a Job or a Pod will never get any further.
pub fn failure(object: &Value) -> Option<String> {
    let failed = match text(&object["kind"]) {
        "Job" => condition(object, "Failed").filter(|entry| entry["status"] == "True")?,
        "Pod" if object["status"]["phase"] == "Failed" => &object["status"],
        _ => return None,
    };
    Some(
        failed["message"]
            .as_str()
            .map_or("it has failed".to_owned(), |why| format!("it has failed: {why}")),
    )
}

/// Returns the pods that an object selects, or the object itself if it is a pod.
pub fn pods_of<'a>(object: &Value, pods: &'a [Value]) -> Vec<&'a Value> {
    let written = &object["spec"]["selector"];
    let selector = match BTreeMap::<String, String>::deserialize(written) {
        // A Service's selector is a plain map.
        Ok(labels) => Some(LabelSelector { match_labels: Some(labels), ..Default::default() }),
        Err(_) => LabelSelector::deserialize(written).ok(),
    };
    let selector = selector
        .and_then(|selector| Selector::try_from(selector).ok())
        .filter(|selector| !selector.selects_all());
    let own = &object["metadata"];
    let selects = |labels: &Value| {
        let labels = BTreeMap::<String, String>::deserialize(labels).unwrap_or_default();
        selector.as_ref().is_some_and(|selector| selector.matches(&labels))
    };
    let belongs = |pod: &&Value| {
        let its = &pod["metadata"];
        its["namespace"] == own["namespace"]
            && (its["uid"] == own["uid"] || selects(&its["labels"]))
    };
    pods.iter().filter(belongs).collect()
}

/// Returns whether a pod is ready and newer than its node's start. An older status is stale.
pub fn serves(pod: &Value, starts: &Starts) -> bool {
    let Some(started) = starts.get(text(&pod["spec"]["nodeName"])) else { return false };
    unless_true(pod, "Ready").is_none()
        && pod["metadata"]["deletionTimestamp"].is_null()
        && runs_since(pod, started.node)
}

/// Returns whether all of a pod's containers run, and none has since before this time.
pub fn runs_since(pod: &Value, time: jiff::Timestamp) -> bool {
    items(&pod["status"]["containerStatuses"]).iter().all(|container| {
        text(&container["state"]["running"]["startedAt"]).parse().is_ok_and(|up| since(up, time))
    })
}

/// Returns what is missing of a workload whose own status is fine, given all pods and EndpointSlices.
pub fn lack_behind(
    kind: Kind,
    object: &Value,
    pods: &[Value],
    slices: &[Value],
    starts: &Starts,
) -> Option<String> {
    let mut serving = pods_of(object, pods);
    serving.retain(|pod| serves(pod, starts));
    let wanted = wanted(kind, object);
    if (serving.len() as i64) < wanted {
        return Some(format!("{} of {} started and ready", serving.len(), count(wanted, "pod")));
    }
    let is_for =
        |endpoint: &Value, pod: &Value| pod["metadata"]["uid"] == endpoint["targetRef"]["uid"];
    let lags = |slice: &&Value| {
        let endpoints = items(&slice["endpoints"]);
        let is_outdated = |endpoint: &Value| {
            let is_ready = endpoint["conditions"]["ready"] != false;
            if let Some(pod) = serving.iter().find(|pod| is_for(endpoint, pod)) {
                let mut addresses =
                    items(&pod["status"]["podIPs"]).iter().map(|entry| &entry["ip"]);
                return !is_ready || !addresses.any(|own| *own == endpoint["addresses"][0]);
            }
            // A pod that has been replaced must get no more requests.
            let pod = pods.iter().find(|pod| is_for(endpoint, pod));
            let is_gone = pod.is_none_or(|pod| !pod["metadata"]["deletionTimestamp"].is_null());
            is_ready && is_gone && endpoint["conditions"]["terminating"] != true
        };
        slice["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"]
            == "endpointslice-controller.k8s.io"
            && slice["metadata"]["namespace"] == object["metadata"]["namespace"]
            && endpoints.iter().any(is_outdated)
    };
    let service =
        text(&slices.iter().find(lags)?["metadata"]["labels"]["kubernetes.io/service-name"]);
    Some(format!("the Service {service} does not lead to its pods yet"))
}

/// Returns the Services that a hook has the API server call: namespace, name and port.
pub fn called_services(object: &Value) -> Vec<(&str, &str, u16)> {
    let hooks = items(&object["webhooks"]).iter().map(|hook| &hook["clientConfig"]["service"]);
    let mut services: Vec<_> = hooks
        .chain([&object["spec"]["service"]])
        .filter_map(|service| {
            let port = u16::deserialize(&service["port"]).unwrap_or(443);
            Some((service["namespace"].as_str()?, service["name"].as_str()?, port))
        })
        .collect();
    services.sort_unstable();
    services.dedup();
    services
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::usable::Started;

    fn deployment(status: Value) -> Value {
        json!({
            "metadata": {"namespace": "a", "uid": "d", "generation": 2},
            "spec": {"replicas": 1, "selector": {"matchLabels": {"app": "web"}}},
            "status": status,
        })
    }

    #[test]
    fn a_deployment_is_available_only_once_its_change_has_rolled_out() {
        let lack = |seen, all, updated, available| {
            let status = json!({"observedGeneration": seen, "replicas": all, "updatedReplicas": updated, "availableReplicas": available});
            lack(Kind::Deployment, &deployment(status))
        };
        assert_eq!(lack(2, 1, 1, 1), None);
        assert_eq!(lack(1, 1, 1, 1).unwrap(), "its controller has not seen it yet");
        assert_eq!(lack(2, 1, 1, 0).unwrap(), "0 of 1 pod available");
        // The available pod is the old one.
        assert_eq!(lack(2, 2, 1, 1).unwrap(), "its pods are still being replaced");
    }

    #[test]
    fn a_pod_from_before_a_restart_and_its_old_address_do_not_count() {
        let at = "2026-01-01T10:00:00Z".parse().unwrap();
        let starts: Starts = [("n".to_owned(), Started { node: at, components: at })].into();
        let lack = |app: &str, up: &str, listed: &str| {
            let pod = json!({
                "metadata": {"namespace": "a", "uid": "p", "labels": {"app": app}},
                "spec": {"nodeName": "n"},
                "status": {
                    "conditions": [{"type": "Ready", "status": "True"}],
                    "podIPs": [{"ip": "10.0.0.2"}],
                    "containerStatuses": [{"state": {"running": {"startedAt": format!("2026-01-01T{up}:00Z")}}}],
                },
            });
            let labels = json!({"endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io", "kubernetes.io/service-name": "web"});
            let slice = json!({"metadata": {"namespace": "a", "labels": labels}, "endpoints": [{"addresses": [listed], "targetRef": {"uid": "p"}}]});
            lack_behind(Kind::Deployment, &deployment(json!({})), &[pod], &[slice], &starts)
        };
        assert_eq!(lack("web", "10:01", "10.0.0.2"), None);
        assert!(lack("web", "09:59", "10.0.0.2").unwrap().starts_with("0 of 1"));
        assert!(lack("other", "10:01", "10.0.0.2").unwrap().starts_with("0 of 1"));
        assert!(lack("web", "10:01", "10.0.0.9").unwrap().contains("Service web"));
    }

    #[test]
    fn a_webhook_waits_for_its_ca_and_a_namesake_in_another_group_is_no_workload() {
        let config = |ca| json!({"webhooks": [{"name": "w", "clientConfig": {"caBundle": ca, "service": {"namespace": "a", "name": "s"}}}]});
        let kind = Kind::ValidatingWebhookConfiguration;
        assert_eq!(lack(kind, &config("")).unwrap(), "its webhook w has no caBundle");
        assert_eq!(lack(kind, &config("Q0E=")), None);
        assert_eq!(called_services(&config("")), [("a", "s", 443)]);
        assert_eq!(
            Kind::of(&json!({"apiVersion": "apps.kruise.io/v1", "kind": "StatefulSet"})),
            None
        );
    }
}

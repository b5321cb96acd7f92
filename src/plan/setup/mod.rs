//! Which steps of a setup run, in which order their objects go, and when a wait is over.

mod dropped;
mod fleeting;
mod inputs;
mod ledger;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jsonpath_rust::JsonPath;
use serde_json::Value;

pub use self::dropped::dropped;
pub use self::fleeting::{PodActivity, Writer};
pub use self::inputs::{Inputs, ObjectId, first_uncached};
pub use self::ledger::{Created, Ledger, Record, Release};
use super::available::{self, Kind, text};
use crate::config::setup::Condition;

/// The objects of one step go in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Namespaces and CRDs.
    Definitions,
    /// A workload made before its account, its rights or its settings would fail once and back off.
    Other,
    Workloads,
    /// Any earlier, they might stop the step's own workloads from being made.
    Hooks,
    /// Objects of the step's own types, which its webhooks may have to admit.
    OwnTypes,
}

pub fn stages(objects: &[Value]) -> BTreeMap<Stage, Vec<&Value>> {
    let adds_types = |object: &&Value| {
        matches!(Kind::of(object), Some(Kind::CustomResourceDefinition | Kind::ApiService))
    };
    let own_groups = objects
        .iter()
        .filter(adds_types)
        .filter_map(|object| object["spec"]["group"].as_str())
        .collect();
    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for object in objects {
        stages.entry(stage(object, &own_groups)).or_default().push(object);
    }
    stages
}

fn stage(object: &Value, own_groups: &BTreeSet<&str>) -> Stage {
    let group = text(&object["apiVersion"]).rsplit_once('/').map_or("", |(group, _)| group);
    match Kind::of(object) {
        Some(Kind::CustomResourceDefinition) => Stage::Definitions,
        Some(kind) if Kind::HOOKS.contains(&kind) => Stage::Hooks,
        Some(_) => Stage::Workloads,
        None if (group, text(&object["kind"])) == ("", "Namespace") => Stage::Definitions,
        None if group == "batch" => Stage::Workloads,
        None if own_groups.contains(group) => Stage::OwnTypes,
        None => Stage::Other,
    }
}

/// Returns whether a DaemonSet's pods can give their nodes a CNI config.
pub fn installs_network(set: &Value) -> bool {
    let volumes = available::items(&set["spec"]["template"]["spec"]["volumes"]);
    volumes
        .iter()
        .any(|volume| Path::new(text(&volume["hostPath"]["path"])).starts_with("/etc/cni"))
}

/// Returns why an object, or its absence, does not meet a condition.
pub fn unmet(condition: &Condition, object: Option<&Value>) -> Option<String> {
    let Some(object) = object else {
        return (*condition != Condition::Gone).then(|| "it does not exist".to_owned());
    };
    match condition {
        Condition::Exists => None,
        Condition::Gone => Some("it still exists".to_owned()),
        Condition::Status { name, value } => {
            let Some(entry) = available::condition(object, name) else {
                return Some(format!("it has no condition {name}"));
            };
            let seen = entry["observedGeneration"]
                .as_i64()
                .or(object["status"]["observedGeneration"].as_i64());
            if seen.is_some() && seen < object["metadata"]["generation"].as_i64() {
                return Some("its status is that of an earlier version".to_owned());
            }
            let status = text(&entry["status"]);
            let why = text(&entry["message"]);
            let reason =
                format!("{name} is {status}: {why}").trim_end_matches([':', ' ']).to_owned();
            (!status.eq_ignore_ascii_case(value)).then_some(reason)
        }
        Condition::Field { query, value } => {
            let found = object
                .query(query)
                .unwrap_or_default()
                .into_iter()
                .filter(|found| !found.is_null());
            let found: Vec<_> = found
                .map(|found| found.as_str().map_or_else(|| found.to_string(), String::from))
                .collect();
            if found.is_empty() {
                return Some(format!("it has nothing at {query}"));
            }
            let other =
                found.iter().find(|found| value.as_ref().is_some_and(|value| value != *found))?;
            Some(format!("it has {other:?} at {query}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_of_a_steps_own_types_follow_its_webhooks() {
        let objects = [
            json!({"apiVersion": "own.dev/v1", "kind": "Thing"}),
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}),
            json!({"apiVersion": "apps/v1", "kind": "Deployment"}),
            json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate"}),
            json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": {"group": "own.dev"}}),
        ];
        let sent: Vec<_> = stages(&objects).into_values().collect();
        assert_eq!(sent, objects.iter().rev().map(|object| vec![object]).collect::<Vec<_>>());
    }

    #[test]
    fn conditions_are_those_of_kubectl_wait() {
        let object = |generation| {
            let ready = json!({"type": "Ready", "status": "True", "observedGeneration": 1});
            json!({"metadata": {"generation": generation}, "status": {"count": 2, "conditions": [ready]}})
        };
        let status = |value: &str| Condition::Status { name: "ready".into(), value: value.into() };
        let field = |query: &str, value: Option<&str>| Condition::Field {
            query: query.into(),
            value: value.map(String::from),
        };
        for (condition, generation, is_met) in [
            (status("true"), 1, true),
            (status("True"), 2, false),
            (status("False"), 1, false),
            (field("$.status.count", Some("2")), 1, true),
            (field("$.status.count", Some("3")), 1, false),
            (field("$.status.conditions[?(@.type==\"Ready\")].status", None), 1, true),
            (field("$.status.other", None), 1, false),
            (Condition::Gone, 1, false),
        ] {
            assert_eq!(
                unmet(&condition, Some(&object(generation))).is_none(),
                is_met,
                "{condition}"
            );
        }
        assert_eq!(unmet(&Condition::Gone, None), None);
        assert!(unmet(&Condition::Exists, None).is_some());
    }
}

//! The workloads that fail, judged from their pods.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::available::{container_statuses, has_ended, items, text, title};
use super::usable::since;

/// A container passes through these on its way to running.
const STARTING: [&str; 3] = ["", "ContainerCreating", "PodInitializing"];

/// Gives each failing workload's title with the reason of one of its pods. `boots` has when each node started.
pub fn workloads(pods: &[Value], boots: &BTreeMap<&str, Timestamp>) -> BTreeMap<String, String> {
    let boot = |pod: &Value| boots.get(text(&pod["spec"]["nodeName"])).copied();
    pods.iter().filter_map(|pod| Some((owner(pod), reason(pod, boot(pod))?))).collect()
}

fn reason(pod: &Value, boot: Option<Timestamp>) -> Option<String> {
    if has_ended(pod) || !pod["metadata"]["deletionTimestamp"].is_null() {
        return None;
    }
    // The control plane is asked directly, and its pods' statuses lag.
    let is_static =
        items(&pod["metadata"]["ownerReferences"]).iter().any(|it| it["kind"] == "Node");
    let boot = boot.filter(|_| !is_static);
    container_statuses(pod).find_map(|container| {
        let name = text(&container["name"]);
        let state = &container["state"];
        let started = text(&state["running"]["startedAt"]).parse().ok();
        if started.zip(boot).is_some_and(|(started, boot)| !since(started, boot)) {
            return Some(format!("its container {name} has not run since its node started"));
        }
        let waits_for = text(&state["waiting"]["reason"]);
        let code = state["terminated"]["exitCode"].as_i64().filter(|code| *code != 0);
        // Containers that a restart of their node has cut off end for the reason `Unknown`.
        match code.filter(|_| state["terminated"]["reason"] != "Unknown") {
            Some(code) => Some(format!("its container {name} has exited with {code}")),
            None if STARTING.contains(&waits_for) => None,
            None => Some(format!("its container {name} is in {waits_for}")),
        }
    })
}

fn owner(pod: &Value) -> String {
    let metadata = &pod["metadata"];
    let namespace = metadata["namespace"].as_str();
    let mut owners = items(&metadata["ownerReferences"]).iter();
    let Some(owner) = owners.find(|owner| owner["controller"] == true && owner["kind"] != "Node")
    else {
        return title("Pod", namespace, text(&metadata["name"]));
    };
    let kind = text(&owner["kind"]);
    let name = text(&owner["name"]);
    let hash = metadata["labels"]["pod-template-hash"].as_str();
    match hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(deployment) => title("Deployment", namespace, deployment),
        None => title(kind, namespace, name),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_crash_loop_fails_and_a_start_does_not() {
        let failing = |state: Value| {
            let owner = json!({"kind": "ReplicaSet", "name": "db-5f", "controller": true});
            let metadata = json!({"namespace": "a", "labels": {"pod-template-hash": "5f"}, "ownerReferences": [owner]});
            let pod = json!({"metadata": metadata, "spec": {"nodeName": "n"}, "status": {"containerStatuses": [{"name": "c", "state": state}]}});
            workloads(&[pod.clone(), pod], &[("n", Timestamp::from_second(60).unwrap())].into())
                .iter()
                .map(|(one, why)| format!("{one}: {why}"))
                .collect::<String>()
        };
        let looping = failing(json!({"waiting": {"reason": "CrashLoopBackOff"}}));
        assert_eq!(looping, "Deployment a/db: its container c is in CrashLoopBackOff");
        assert!(failing(json!({"terminated": {"exitCode": 3}})).ends_with("has exited with 3"));
        assert_eq!(failing(json!({"waiting": {"reason": "ContainerCreating"}})), "");
        assert_eq!(failing(json!({"terminated": {"exitCode": 255, "reason": "Unknown"}})), "");
        assert_eq!(failing(json!({"running": {"startedAt": "1970-01-01T00:01:00Z"}})), "");
        let stale = failing(json!({"running": {"startedAt": "1970-01-01T00:00:59Z"}}));
        assert!(stale.ends_with("has not run since its node started"), "{stale}");
    }
}

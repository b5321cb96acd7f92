//! Work in a cluster that keeps it from being idle.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::plan::available::{condition, has_ended, text, title};

/// A pod that is not ready after this long is stuck. A Deployment gives up after the same time.
const PATIENCE: SignedDuration = SignedDuration::from_mins(10);

/// Returns a Job that runs, or a part of a rollout. Pods show the rollouts of any controller.
pub fn under_way(
    jobs: &[Value],
    deployments: &[Value],
    pods: &[Value],
    now: Timestamp,
) -> Option<String> {
    let holds = |object: &Value, name: &str| {
        condition(object, name).is_some_and(|one| one["status"] == "True")
    };
    let runs =
        |job: &Value| !["Complete", "Failed", "Suspended"].iter().any(|name| holds(job, name));
    let rolls_out = |deployment: &Value| {
        let progress = condition(deployment, "Progressing");
        deployment["status"]["observedGeneration"] != deployment["metadata"]["generation"]
            || progress.is_some_and(|it| {
                it["status"] == "True" && it["reason"] != "NewReplicaSetAvailable"
            })
    };
    let changes = |pod: &Value| {
        let is_recent = |key: &str| {
            let time = text(&pod["metadata"][key]).parse();
            time.is_ok_and(|time| now.duration_since(time) < PATIENCE)
        };
        is_recent("deletionTimestamp")
            || (is_recent("creationTimestamp") && !has_ended(pod) && !holds(pod, "Ready"))
    };
    let (kind, object) = (jobs.iter().find(|job| runs(job)).map(|job| ("Job", job)))
        .or_else(|| deployments.iter().find(|one| rolls_out(one)).map(|one| ("Deployment", one)))
        .or_else(|| pods.iter().find(|pod| changes(pod)).map(|pod| ("Pod", pod)))?;
    Some(title(kind, object["metadata"]["namespace"].as_str(), text(&object["metadata"]["name"])))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn work_counts_until_it_has_ended_or_is_stuck() {
        let now = "2027-01-02T10:30:00Z".parse().unwrap();
        let object = |made: &str, kind: &str, status: &str, reason: &str| {
            let conditions = json!([{"type": kind, "status": status, "reason": reason}]);
            let metadata =
                json!({"name": "a", "creationTimestamp": format!("2027-01-02T{made}:00Z")});
            [json!({"metadata": metadata, "status": {"conditions": conditions}})]
        };
        let job = |kind| under_way(&object("01:00", kind, "True", ""), &[], &[], now).is_some();
        assert!(job("FailureTarget") && !job("Complete") && !job("Failed") && !job("Suspended"));
        let deployment = |status, reason| {
            under_way(&[], &object("01:00", "Progressing", status, reason), &[], now).is_some()
        };
        assert!(deployment("True", "ReplicaSetUpdated"));
        assert!(!deployment("True", "NewReplicaSetAvailable"));
        assert!(!deployment("False", "ProgressDeadlineExceeded"));
        let pod = |made, ready| under_way(&[], &[], &object(made, "Ready", ready, ""), now);
        assert_eq!(pod("10:25", "False").unwrap(), "Pod a");
        assert_eq!([pod("10:25", "True"), pod("10:15", "False")], [None, None]);
    }
}

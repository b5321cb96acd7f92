//! Making the leases and the Nodes of a cluster that has slept look as if it had not.
//!
//! Clocks run on in a sleep. So a standby would take its leader's lease, and the controller manager would
//! give up the nodes, unless each sees a renewal first.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::kube::escape;
use crate::plan::available::{items, text};

const OF_NODES: &str = "kube-node-lease";

/// The leases that were held when a cluster fell asleep, and the Nodes of those.
pub struct Held {
    leases: Vec<Value>,
    nodes: Vec<Value>,
}

fn renewed(lease: &Value) -> Option<Timestamp> {
    text(&lease["spec"]["renewTime"]).parse().ok()
}

fn is_of_node(lease: &Value) -> bool {
    lease["metadata"]["namespace"] == OF_NODES
}

impl Held {
    pub fn among(mut leases: Vec<Value>, mut nodes: Vec<Value>, now: Timestamp) -> Self {
        leases.retain(|lease| {
            let secs = lease["spec"]["leaseDurationSeconds"].as_i64().unwrap_or_default();
            let is_live = |time| now.duration_since(time) < SignedDuration::from_secs(secs);
            // API servers run on, and renew their own.
            lease["metadata"]["labels"]["apiserver.kubernetes.io/identity"].is_null()
                && !text(&lease["spec"]["holderIdentity"]).is_empty()
                && renewed(lease).is_some_and(is_live)
        });
        let names: Vec<_> = leases
            .iter()
            .filter(|one| is_of_node(one))
            .map(|one| &one["metadata"]["name"])
            .collect();
        nodes.retain(|node| names.contains(&&node["metadata"]["name"]));
        Self { leases, nodes }
    }

    /// Returns whether a leader that was stopped at this time may still wait for the answer to a renewal.
    /// Its deadline would pass in the sleep, and it would exit.
    pub fn may_be_renewing(&self, stopped: Timestamp) -> bool {
        let mut times = self.leases.iter().filter(|lease| !is_of_node(lease)).filter_map(renewed);
        times.any(|time| stopped.duration_since(time) < SignedDuration::from_millis(150))
    }

    /// Returns the merge patches that renew them, each with its path. The one for a Node also makes the
    /// controller manager's verdict on its stale copy fail as a conflict.
    pub fn renewals(&self, now: Timestamp) -> Vec<(String, Value)> {
        let name = |object: &Value, key: &str| escape(text(&object["metadata"][key])).to_string();
        let lease = |lease: &Value| {
            let group = "/apis/coordination.k8s.io/v1";
            let path = format!(
                "{group}/namespaces/{}/leases/{}",
                name(lease, "namespace"),
                name(lease, "name")
            );
            (path, json!({"spec": {"renewTime": format!("{now:.6}")}}))
        };
        let node = |node: &Value| {
            let mut conditions = items(&node["status"]["conditions"]).to_vec();
            for ready in conditions.iter_mut().filter(|condition| condition["type"] == "Ready") {
                ready["lastHeartbeatTime"] = format!("{now:.0}").into();
            }
            let version = &node["metadata"]["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version}, "status": {"conditions": conditions}});
            (format!("/api/v1/nodes/{}/status", name(node, "name")), patch)
        };
        self.leases.iter().map(lease).chain(self.nodes.iter().map(node)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_held_is_renewed() {
        let now = Timestamp::from_second(1000).unwrap();
        let lease = |namespace: &str, name: &str, holder: &str, age: i64| {
            let time = (now - SignedDuration::from_millis(age)).to_string();
            let spec =
                json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": time});
            json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec})
        };
        let leases = vec![
            lease(OF_NODES, "up", "up", 10),
            lease(OF_NODES, "down", "down", 16_000),
            lease("app", "led", "pod", 1000),
            lease("app", "released", "", 10),
        ];
        let nodes = ["up", "down"].map(|name| json!({"metadata": {"name": name}}));
        let held = Held::among(leases, nodes.into(), now);
        let paths: Vec<_> = held.renewals(now).into_iter().map(|(path, _)| path).collect();
        assert_eq!(paths.len(), 3);
        assert!(paths[1].ends_with("/app/leases/led") && paths[2] == "/api/v1/nodes/up/status");
        assert!(!held.may_be_renewing(now));
        assert!(held.may_be_renewing(now - SignedDuration::from_millis(900)));
    }
}

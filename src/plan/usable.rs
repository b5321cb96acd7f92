//! What "usable" means, judged from the API's objects.
//!
//! After a restart the API still holds every status from before it. So a status counts only if it
//! is newer than the start of the node it speaks of.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;

use crate::kube::says_down;
use crate::render::marks::CONTROL_PLANE;

#[derive(Clone, Copy)]
pub struct Started {
    pub node: Timestamp,
    /// The start of the kubelet and the controllers, which may be later than the node's.
    pub components: Timestamp,
}

/// The nodes' start times, by Kubernetes node name.
pub type Starts = BTreeMap<String, Started>;

/// Returns whether `time` is at or after `start`, in whole seconds like most of the API's times.
pub(super) fn since(time: Timestamp, start: Timestamp) -> bool {
    time.as_second() >= start.as_second()
}

/// Returns what is wrong with each node that should be running. Without a pod network none can be
/// Ready.
pub fn unready_nodes(starts: &Starts, nodes: &[Node], networked: bool) -> Vec<String> {
    let fault = |(name, started): (&String, &Started)| {
        let Some(node) = nodes.iter().find(|node| node.name_any() == *name) else {
            return Some(format!("node {name} is not registered"));
        };
        let conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let ready = conditions.into_iter().find(|condition| condition.type_ == "Ready");
        let fresh = ready.filter(|ready| {
            ready.last_heartbeat_time.as_ref().is_some_and(|beat| since(beat.0, started.components))
        });
        match fresh {
            None => Some(format!("node {name} has not reported since it started")),
            Some(_) if !networked => None,
            Some(ready) if ready.status != "True" => {
                let reason = ready.message.as_deref().unwrap_or("no reason given");
                Some(format!("node {name} is not Ready: {reason}"))
            }
            // The NoExecute twin lingers for seconds more, so the wait lifts that itself.
            Some(_) => taints(node)
                .find(|taint| says_down(taint) && taint.effect == "NoSchedule")
                .map(|taint| format!("node {name} is still tainted {}", taint.key)),
        }
    };
    starts.iter().filter_map(fault).collect()
}

pub fn pod_condition(pod: &Pod, kind: &str) -> Option<bool> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == kind).map(|found| found.status == "True")
}

pub fn pod_is_ready(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && pod_condition(pod, "Ready") == Some(true)
}

fn taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten())
}

/// Returns the taints that a node keeps once it is Ready again.
pub fn lasting_taints(node: &Node) -> Vec<&Taint> {
    taints(node).filter(|taint| !says_down(taint)).collect()
}

/// Returns whether CoreDNS has a node, or the user's taints and cordons leave it one.
pub fn dns_has_a_place(nodes: &[Node], pods: &[Pod]) -> bool {
    let tolerated = |taint: &Taint| {
        says_down(taint)
            || taint.effect == "PreferNoSchedule"
            || [CONTROL_PLANE, "CriticalAddonsOnly"].contains(&&*taint.key)
    };
    let is_selected = |node: &Node| {
        let mut wanted = pods.first().into_iter().flat_map(node_selector);
        wanted.all(|(key, value)| node.labels().get(key) == Some(value))
    };
    placed(pods) > 0 || nodes.iter().any(|node| is_selected(node) && taints(node).all(tolerated))
}

pub fn is_dns(pod: &Pod) -> bool {
    pod.namespace().as_deref() == Some("kube-system")
        && pod.labels().get("k8s-app").is_some_and(|app| app == "kube-dns")
}

pub fn node_selector(pod: &Pod) -> impl Iterator<Item = (&String, &String)> {
    pod.spec.iter().flat_map(|spec| spec.node_selector.iter().flatten())
}

pub fn any_runs_on(node: &str, pods: &[Pod]) -> bool {
    pods.iter().any(|pod| {
        pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) == Some(node)
            && pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running")
    })
}

/// Names a node on which the network add-on does not run yet.
pub fn unready_network(starts: &Starts, pods: &[Pod]) -> Option<String> {
    let bare = starts.keys().find(|name| !any_runs_on(name, pods))?;
    Some(format!("the network add-on does not run on {bare} yet"))
}

/// Returns why the DNS Service has no back end, or still lists one from before a restart.
pub fn unready_dns(starts: &Starts, pods: &[Pod], slices: &[EndpointSlice]) -> Option<String> {
    let serves = |pod: &&Pod| {
        let node = pod.spec.as_ref().and_then(|spec| starts.get(spec.node_name.as_ref()?));
        let container =
            pod.status.as_ref().and_then(|status| status.container_statuses.as_ref()?.first());
        let up = container
            .filter(|container| container.ready)
            .and_then(|container| container.state.as_ref()?.running.as_ref()?.started_at.as_ref());
        node.zip(up).is_some_and(|(started, up)| since(up.0, started.node))
    };
    let statuses = pods.iter().filter(serves).filter_map(|pod| pod.status.as_ref());
    let serving: Vec<_> =
        statuses.flat_map(|status| status.pod_ips.iter().flatten()).map(|ip| &ip.ip).collect();
    let endpoints = slices.iter().flat_map(|slice| slice.endpoints.iter());
    let listed: Vec<_> = endpoints
        .filter(|endpoint| endpoint.conditions.as_ref().and_then(|c| c.ready) != Some(false))
        .flat_map(|endpoint| &endpoint.addresses)
        .collect();
    if serving.is_empty() {
        let states: Vec<_> = pods.iter().map(describe).collect();
        let states =
            if states.is_empty() { "it has no pods yet".into() } else { states.join(", ") };
        return Some(format!("CoreDNS is not ready: {states}"));
    }
    let current = !listed.is_empty() && listed.iter().all(|address| serving.contains(address));
    (!current).then(|| "the DNS Service does not lead to CoreDNS yet".to_owned())
}

/// Returns how many of these pods have a node.
pub fn placed(pods: &[Pod]) -> usize {
    pods.iter().filter(|pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some())).count()
}

fn describe(pod: &Pod) -> String {
    let status = pod.status.as_ref();
    let container = status.and_then(|status| status.container_statuses.as_ref()?.first());
    let waiting = container.and_then(|c| c.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
    let state = waiting.or(status.and_then(|status| status.phase.as_deref()));
    format!("{} is {}", pod.name_any(), state.unwrap_or("Pending"))
}

#[derive(Debug, PartialEq)]
pub enum Leader {
    Active,
    /// The holder's process has certainly ended, so nobody need wait for the lease to run out.
    Dead,
    /// The holder is on another node, and shows that it lives by renewing the lease after this time.
    Elsewhere(Timestamp),
    Absent,
}

pub fn leader(starts: &Starts, lease: &Lease) -> Leader {
    let holder = lease.spec.as_ref().and_then(|spec| {
        let (node, _process) = spec.holder_identity.as_ref()?.rsplit_once('_')?;
        Some((starts.get(node), spec.renew_time.as_ref()?))
    });
    match holder {
        Some((Some(started), renewed)) if renewed.0 >= started.components => Leader::Active,
        Some((Some(_), _)) => Leader::Dead,
        Some((None, renewed)) => Leader::Elsewhere(renewed.0),
        None => Leader::Absent,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    const BEFORE: &str = "2026-01-01T09:59:00.000000Z";
    const AFTER: &str = "2026-01-01T10:00:05.000000Z";

    fn starts() -> Starts {
        let at = "2026-01-01T10:00:00Z".parse().unwrap();
        [("a".to_owned(), Started { node: at, components: at })].into()
    }

    #[test]
    fn a_node_that_was_ready_before_its_restart_is_not_ready() {
        let faults = |beat| {
            let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": beat});
            let node = json!({"metadata": {"name": "a"}, "status": {"conditions": [ready]}});
            unready_nodes(&starts(), &[from_value(node).unwrap()], true)
        };
        assert_eq!(faults(BEFORE), ["node a has not reported since it started"]);
        assert!(faults(AFTER).is_empty());
    }

    #[test]
    fn dns_is_ready_only_when_every_listed_address_serves() {
        let fault = |up, listed: &[&str]| {
            let container = json!({"ready": true, "state": {"running": {"startedAt": up}}});
            let status = json!({"podIPs": [{"ip": "10.0.0.2"}], "containerStatuses": [container]});
            let pod = from_value(json!({"spec": {"nodeName": "a"}, "status": status})).unwrap();
            let slice = from_value(json!({"endpoints": [{"addresses": listed}]})).unwrap();
            unready_dns(&starts(), &[pod], &[slice])
        };
        assert_eq!(fault(AFTER, &["10.0.0.2"]), None);
        assert!(fault(BEFORE, &["10.0.0.2"]).is_some());
        assert!(fault(AFTER, &["10.0.0.2", "10.0.0.9"]).is_some());
        assert!(fault(AFTER, &[]).is_some());
    }

    #[test]
    fn dns_has_no_place_when_the_nodes_that_it_selects_are_cordoned() {
        let cordon = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
        let plane =
            json!({"metadata": {"labels": {CONTROL_PLANE: ""}}, "spec": {"taints": [cordon]}});
        let nodes = [plane, json!({})].map(|node| from_value(node).unwrap());
        let has_one = |spec| dns_has_a_place(&nodes, &[from_value(json!({"spec": spec})).unwrap()]);
        assert!(has_one(json!({})));
        assert!(!has_one(json!({"nodeSelector": {CONTROL_PLANE: ""}})));
        assert!(has_one(json!({"nodeSelector": {CONTROL_PLANE: ""}, "nodeName": "a"})));
    }

    #[test]
    fn only_a_lease_from_before_its_holders_restart_is_dead() {
        let judge = |holder, renewed| {
            let lease = json!({"spec": {"holderIdentity": holder, "renewTime": renewed}});
            leader(&starts(), &from_value(lease).unwrap())
        };
        assert_eq!(judge("a_1", AFTER), Leader::Active);
        assert_eq!(judge("a_1", BEFORE), Leader::Dead);
        assert_eq!(judge("other_1", BEFORE), Leader::Elsewhere(BEFORE.parse().unwrap()));
    }
}

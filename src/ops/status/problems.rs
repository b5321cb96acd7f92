//! What is wrong with an observed cluster, each with what puts it right.

use crate::etcd::Health;
use crate::state::{Group, NodePhase, Observed, ObservedNode};

/// Lists the problems. Phases count only if `is_ours`. Any creation but a clone's `is_finishable`.
pub(super) fn of(now: &Observed, is_ours: bool, is_finishable: bool) -> Vec<String> {
    let start = format!("`kindrs start cluster --name {}`", now.name);
    let mut problems: Vec<_> = now.away.iter().map(ToString::to_string).collect();
    if now.group(Group::LoadBalancer).any(ObservedNode::is_away) {
        problems.push(format!(
            "the load balancer is on such an engine; `kindrs export kubeconfig --name {}` leads past it",
            now.name
        ));
    }
    let is_whole_unfinished = is_ours && (now.restore.is_some() || now.is_being_created());
    if now.restore.is_some() {
        let remedy = if now.never_served() { "`kindrs restore snapshot`" } else { &start };
        problems.push(format!("a restore is unfinished; unless it still runs, {remedy} ends it"));
    } else if is_whole_unfinished && !is_finishable {
        let delete = format!("`kindrs delete cluster --name {}`", now.name);
        problems.push(format!(
            "it is an unfinished clone; unless that still runs, run {delete}, and create it again"
        ));
    } else if is_whole_unfinished {
        problems.push(format!("its creation is unfinished; unless that still runs, {start} or `kindrs apply` finishes it"));
    } else if let (true, Err(reason)) = (is_ours && now.away.is_empty(), &now.stored) {
        problems.push(reason.clone());
    }
    if let Some(image) = now.upgrading() {
        let name = &now.name;
        problems.push(format!("an upgrade is unfinished; `kindrs upgrade cluster --name {name} --image {image}` goes on"));
    }
    for node in now.nodes.iter().filter(|node| !node.is_away()) {
        let name = &node.name;
        match &node.phase {
            NodePhase::Creating | NodePhase::Missing if is_whole_unfinished => {}
            NodePhase::Creating if is_ours => problems.push(format!("{name} has not finished joining; {start} ends that")),
            NodePhase::Replacing { .. } => problems.push(format!("{name} is being given a new container; {start} ends that")),
            NodePhase::Leaving => problems.push(format!("{name} has not finished leaving; {start} ends that")),
            NodePhase::Missing if node.group.is_node() => problems.push(format!(
                "{name} is missing; `kindrs apply` replaces it, and `kindrs delete node {name}` forgets it"
            )),
            NodePhase::Missing => problems.push(format!("{name} is missing; {start} replaces it")),
            NodePhase::Unknown(reason) => problems.push(format!("the state of {name} is unknown: {reason}")),
            _ if node.is_cordoned() => problems.push(format!("a drain has left {name} cordoned; {start} ends that")),
            _ => {}
        }
        problems.extend(faults(now, node));
    }
    if now.away.is_empty() && now.group(Group::ControlPlane).all(ObservedNode::is_missing) {
        problems.push("there is no control plane".to_owned());
    }
    // What follows from another problem is not listed again.
    for (what, known) in
        [("the nodes", now.api.as_ref().err()), ("etcd's members", now.etcd.as_ref().err())]
    {
        if let Some(reason) = known.filter(|_| problems.is_empty()) {
            problems.push(format!("{what} cannot be listed: {reason}"));
        }
    }
    problems
}

fn faults(now: &Observed, node: &ObservedNode) -> Vec<String> {
    let name = &node.name;
    let mut faults = Vec::new();
    if !node.is_running() && !node.is_missing() {
        faults.push(format!("{name} is not running"));
    } else if node.is_running() && node.group.is_node() && now.api.is_ok() && !node.is_ready() {
        faults.push(format!("{name} is not Ready"));
    } else if node.registration.as_ref().is_some_and(|registration| registration.tainted) {
        faults.push(format!("{name} is still tainted as unreachable or not ready"));
    }
    if let Some(Err(reason)) = &node.api {
        faults.push(format!("the API server of {name}: {reason}"));
    }
    match &node.etcd {
        Some(Health::Down(reason)) => faults.push(format!("etcd on {name} is unhealthy: {reason}")),
        Some(Health::NoAnswer) => faults.push(format!(
            "etcd on {name} has not answered yet; on a slow host, KINDRS_TIMEOUT_SCALE=3 waits longer"
        )),
        _ => {}
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::State;

    #[test]
    fn no_answer_is_not_called_down() {
        let problems = |health| {
            let node = ObservedNode {
                phase: NodePhase::Running,
                state: Some(State::Running),
                etcd: Some(health),
                ..ObservedNode::missing("a", Group::ControlPlane)
            };
            of(&Observed { nodes: vec![node], ..Observed::nothing("c") }, false, true).concat()
        };
        assert!(problems(Health::NoAnswer).starts_with("etcd on a has not answered yet"));
        assert_eq!(problems(Health::Down("no leader".into())), "etcd on a is unhealthy: no leader");
    }
}

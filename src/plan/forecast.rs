//! How a cluster will look after a step, as far as later steps depend on it.

use super::step::{Step, UpgradeStep};
use crate::config::ClusterSpec;
use crate::engine::State;
use crate::etcd::Health;
use crate::render::kubeadm::etcd_endpoints;
use crate::state::{EtcdMember, Group, NodePhase, Observed, ObservedNode, containers_of};

pub(super) fn apply(now: &mut Observed, step: &Step) {
    use std::slice::from_ref as only;
    match step {
        Step::RemoveRemains(_) => *now = Observed::nothing(&now.name),
        Step::FinishCreation => {
            if let Ok(spec) = now.stored.clone() {
                now.nodes.clear();
                containers_of(&spec).iter().for_each(|(name, group)| add(now, &spec, name, *group));
            }
        }
        Step::CommitRestore => {
            now.restore = None;
            now.nodes.iter_mut().filter(|node| node.phase == NodePhase::Creating).for_each(settle);
        }
        Step::UndoRestore { .. } => {
            now.restore = None;
            now.nodes.iter_mut().for_each(|node| set_state(node, State::Exited));
        }
        Step::Start(names) => named(now, names).for_each(|node| set_state(node, State::Running)),
        Step::Stop(names) => named(now, names).for_each(|node| set_state(node, State::Exited)),
        Step::UndoReplacement(name) => named(now, only(name)).for_each(|node| {
            node.state = Some(State::Exited);
            node.phase = NodePhase::Stopped;
        }),
        Step::KeepReplacement(name) | Step::FinishJoin(name) | Step::Reinstate(name) => {
            named(now, only(name)).for_each(settle);
        }
        Step::Replace { spec, name } | Step::Upgrade(UpgradeStep::Node { spec, name }) => {
            now.stored = Ok((**spec).clone());
            named(now, only(name)).for_each(|node| set_state(node, State::Running));
        }
        Step::Commit { spec, .. } | Step::Reconfigure { spec, .. } => {
            now.stored = Ok((**spec).clone())
        }
        Step::CreateBalancer(name) => {
            now.nodes.retain(|node| node.name != *name);
            let made = ObservedNode::missing(name, Group::LoadBalancer);
            now.nodes.push(ObservedNode {
                state: Some(State::Created),
                phase: NodePhase::Stopped,
                ..made
            });
        }
        Step::PointAtBalancer => now.bypasses_balancer = false,
        Step::PointApiServer { spec, name } => {
            named(now, only(name)).for_each(|node| node.files.etcd_servers = etcd_endpoints(spec));
        }
        Step::Join { spec, names } => {
            now.stored = Ok((**spec).clone());
            for node in spec.nodes.iter().filter(|node| names.contains(&node.name)) {
                add(now, spec, &node.name, node.role.into());
            }
        }
        Step::SetSchedulable { name, schedulable } => {
            now.stored.iter_mut().for_each(|spec| spec.set_schedulable(name, *schedulable));
        }
        Step::Uncordon => {
            let registrations = now.nodes.iter_mut().filter_map(|node| node.registration.as_mut());
            registrations.for_each(|registration| registration.cordoned = false);
        }
        Step::Remove { names, .. } => remove(now, names),
        Step::Forget { name, .. } | Step::RemoveBalancer(name) => remove(now, only(name)),
        _ => {}
    }
}

fn named<'a>(
    now: &'a mut Observed,
    names: &'a [String],
) -> impl Iterator<Item = &'a mut ObservedNode> {
    now.nodes.iter_mut().filter(|node| names.contains(&node.name))
}

fn set_state(node: &mut ObservedNode, state: State) {
    node.state = node.state.and(Some(state));
    if node.phase.is_settled() {
        settle(node);
    }
}

fn settle(node: &mut ObservedNode) {
    node.phase = node.state.map_or(NodePhase::Missing, NodePhase::settled);
}

fn add(now: &mut Observed, spec: &ClusterSpec, name: &str, group: Group) {
    let mut node = ObservedNode::missing(name, group);
    node.state = Some(State::Running);
    node.phase = NodePhase::Running;
    if group == Group::ControlPlane {
        node.files.etcd_servers = etcd_endpoints(spec);
    }
    if let Ok(members) = &mut now.etcd
        && group == spec.etcd_role().into()
        && !members.is_empty()
    {
        node.etcd = Some(Health::Healthy { leader: false });
        members.retain(|member| member.name != name);
        members.push(EtcdMember { name: name.to_owned(), votes: true });
    }
    now.nodes.push(node);
    now.nodes.sort_by_key(|node| node.group);
}

fn remove(now: &mut Observed, names: &[String]) {
    now.nodes.retain(|node| !names.contains(&node.name));
    if let Ok(spec) = &mut now.stored {
        *spec = spec.without(|node| names.contains(&node.name));
    }
    if let Ok(members) = &mut now.etcd {
        members.retain(|member| !names.contains(&member.name));
    }
}

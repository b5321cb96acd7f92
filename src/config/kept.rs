//! What flags have turned on, which stays on until a flag or a field turns it off.

use std::collections::BTreeSet;

use super::{
    ClusterSpec, Flag, FlagRecord, HostPort, Overrides, PortMapping, Role, devices, mounts,
};
use crate::base::yaml::tree::{Content, Node};

impl Flag {
    const ADDONS: [Self; 4] = [Self::Registry, Self::LoadBalancer, Self::Ingress, Self::Metrics];

    /// The argument that turns it off.
    pub fn off(self) -> &'static str {
        match self {
            Self::ControlPlanes => "--control-planes=1",
            Self::Workers => "--workers=0",
            Self::Registry => "--registry=false",
            Self::LoadBalancer => "--load-balancer=false",
            Self::Ingress => "--ingress=false",
            Self::Metrics => "--metrics=false",
            Self::Publish => "--publish=false",
            Self::Mount => "--mount=false",
            Self::Gpus => "--gpus=false",
        }
    }

    /// The flag as it is typed.
    pub fn name(self) -> &'static str {
        self.off().split('=').next().unwrap_or_default()
    }

    fn is_on_in(self, spec: &ClusterSpec) -> bool {
        match self {
            Self::Registry => spec.extras.local_registry.is_some(),
            Self::LoadBalancer => spec.networking.load_balancer,
            Self::Ingress => spec.extras.ingress.is_some(),
            Self::Metrics => spec.extras.metrics,
            _ => false,
        }
    }

    /// Gives `spec` the add-on as `from` has it, or takes it away.
    fn copy(self, from: Option<&ClusterSpec>, spec: &mut ClusterSpec) {
        let is_on = from.is_some_and(|from| self.is_on_in(from));
        let extras = &mut spec.extras;
        match self {
            Self::Registry => {
                extras.local_registry = from.and_then(|from| from.extras.local_registry.clone());
            }
            Self::Ingress => extras.ingress = from.and_then(|from| from.extras.ingress),
            Self::LoadBalancer => spec.networking.load_balancer = is_on,
            Self::Metrics => extras.metrics = is_on,
            _ => {}
        }
    }
}

impl Overrides {
    /// What these flags turn on in `spec`.
    pub(super) fn record(&self, spec: &ClusterSpec) -> FlagRecord {
        let given = [
            (Flag::ControlPlanes, self.nodes.control_planes.is_some_and(|count| count > 1)),
            (Flag::Workers, self.nodes.workers.is_some_and(|count| count > 0)),
            (Flag::Registry, self.registry),
            (Flag::LoadBalancer, self.load_balancer),
            (Flag::Ingress, self.ingress.is_some()),
            (Flag::Metrics, self.metrics),
        ];
        let family = spec.networking.ip_family;
        FlagRecord {
            given: chosen(given).collect(),
            ports: self.nodes.ports.iter().map(|port| port.mapping(family)).collect(),
            mounts: self.nodes.mounts.clone(),
            devices: self.devices.clone(),
        }
    }

    /// Takes out the add-ons that a flag turns off, whatever the config says.
    pub(super) fn turn_off(&self, spec: &mut ClusterSpec) {
        self.off.iter().for_each(|flag| flag.copy(None, spec));
    }

    /// The earlier flags that these, or the fields of the config `root`, put an end to.
    pub(super) fn ended(&self, root: &Node) -> BTreeSet<Flag> {
        let is_false = |node: Option<&Node>| node.and_then(Node::boolean) == Some(false);
        let nodes = listed_nodes(root);
        let is_emptied = |field| {
            nodes.iter().any(|node| node.get(field).and_then(items).is_some_and(<[_]>::is_empty))
        };
        let balancer = root.get("networking").and_then(|fields| fields.get("loadBalancer"));
        let ended = [
            (Flag::ControlPlanes, self.nodes.control_planes.is_some()),
            (Flag::Workers, self.nodes.workers.is_some()),
            (Flag::Registry, is_false(root.get("registry"))),
            (Flag::LoadBalancer, is_false(balancer)),
            (Flag::Ingress, is_false(root.get("ingress"))),
            (Flag::Metrics, is_false(root.get("metrics"))),
            (Flag::Publish, is_emptied("extraPortMappings")),
            (Flag::Mount, is_emptied("extraMounts")),
            (Flag::Gpus, is_emptied("devices")),
        ];
        chosen(ended).chain(self.off.iter().copied()).collect()
    }
}

pub(super) fn listed_nodes(root: &Node) -> &[Node] {
    root.get("nodes").and_then(items).unwrap_or_default()
}

fn items(node: &Node) -> Option<&[Node]> {
    match &node.content {
        Content::List(items) => Some(items),
        _ => None,
    }
}

fn chosen(flags: impl IntoIterator<Item = (Flag, bool)>) -> impl Iterator<Item = Flag> {
    flags.into_iter().filter(|(_, is_chosen)| *is_chosen).map(|(flag, _)| flag)
}

impl ClusterSpec {
    /// Adds to a config's spec what flags have turned on in the cluster `current`, unless they have
    /// `ended`. Returns the flags that made a difference.
    pub fn keep_flags(
        &mut self,
        current: &Self,
        ended: &BTreeSet<Flag>,
        lists_nodes: bool,
    ) -> BTreeSet<Flag> {
        let earlier = match &current.provenance {
            Some(provenance) => provenance.flags.clone(),
            // Without a record, any add-on that the config lacks may have come from a flag.
            None => {
                let lacking = |flag: Flag| (flag, flag.is_on_in(current) && !flag.is_on_in(self));
                FlagRecord {
                    given: chosen(Flag::ADDONS.map(lacking)).collect(),
                    ..Default::default()
                }
            }
        };
        let mut provenance = self.provenance.take().unwrap_or_default();
        let record = &mut provenance.flags;
        let mut kept = BTreeSet::new();
        for &flag in earlier.given.difference(ended) {
            record.given.insert(flag);
            let differs = match flag {
                Flag::ControlPlanes | Flag::Workers if lists_nodes => false,
                Flag::ControlPlanes => self.keep_nodes(current, Role::ControlPlane),
                Flag::Workers => self.keep_nodes(current, Role::Worker),
                _ if flag.is_on_in(self) => false,
                _ => {
                    flag.copy(Some(current), self);
                    flag.is_on_in(self)
                }
            };
            kept.extend(differs.then_some(flag));
        }
        for port in earlier.ports.iter().filter(|_| !ended.contains(&Flag::Publish)) {
            let Some((port, is_added)) = self.keep_port(current, port) else { continue };
            kept.extend(is_added.then_some(Flag::Publish));
            if !record.ports.contains(&port) {
                record.ports.push(port);
            }
        }
        for mount in earlier.mounts.iter().filter(|_| !ended.contains(&Flag::Mount)) {
            // A later flag for the same path takes its place.
            mounts::add(&mut record.mounts, mount.clone()).ok();
        }
        if !ended.contains(&Flag::Gpus) && record.devices.is_empty() {
            record.devices = earlier.devices;
        }
        for node in self.nodes.iter_mut().filter(|node| node.role != Role::Etcd) {
            for mount in &record.mounts {
                kept.extend(
                    mounts::add(&mut node.mounts, mount.clone()).ok().map(|()| Flag::Mount),
                );
            }
            let count = node.devices.len();
            devices::add(&mut node.devices, record.devices.iter().cloned());
            kept.extend((node.devices.len() > count).then_some(Flag::Gpus));
            // Another order is no reason for a new container.
            if let Some(old) = current.node(&node.name) {
                keep_order(&mut node.ports, &old.ports);
                keep_order(&mut node.mounts, &old.mounts);
            }
        }
        self.provenance = Some(provenance);
        kept
    }

    fn keep_nodes(&mut self, current: &Self, role: Role) -> bool {
        let lacking = current.with_role(role).count().saturating_sub(self.with_role(role).count());
        self.nodes.extend(self.more_nodes(role, lacking));
        lacking > 0
    }

    /// The port as the cluster has it, and whether it had to be added. None if it has gone, or if
    /// this spec has another in its place.
    fn keep_port(&mut self, current: &Self, port: &PortMapping) -> Option<(PortMapping, bool)> {
        let had = &current.control_planes().next()?.ports;
        let in_clone = PortMapping { host_port: HostPort::Free, ..port.clone() };
        let port = [port, &in_clone].into_iter().find(|port| had.contains(port))?.clone();
        let takes_host_port = |other: &PortMapping| {
            port.host_port != HostPort::Free
                && (other.host_port, other.protocol) == (port.host_port, port.protocol)
        };
        let is_taken = self.nodes.iter().flat_map(|node| &node.ports).any(takes_host_port);
        let ports = &mut self.nodes.iter_mut().find(|node| node.role == Role::ControlPlane)?.ports;
        if ports.contains(&port) {
            return Some((port, false));
        }
        let succeeds_it = |other: &PortMapping| {
            (other.container_port, other.protocol) == (port.container_port, port.protocol)
                && !had.contains(other)
        };
        if is_taken || ports.iter().any(succeeds_it) {
            return None;
        }
        ports.push(port.clone());
        Some((port, true))
    }
}

fn keep_order<T: Clone + PartialEq>(new: &mut Vec<T>, old: &[T]) {
    let count = |list: &[T], item: &T| list.iter().filter(|other| *other == item).count();
    if new.len() == old.len() && old.iter().all(|item| count(old, item) == count(new, item)) {
        *new = old.to_vec();
    }
}

//! What flags have turned on, which stays on until a flag or a field turns it off.

use std::collections::BTreeSet;

use crate::base::error::Result;
use crate::config::read::load::{Loaded, parse};
use crate::config::read::mounts;
use crate::config::read::overrides::{Overrides, chosen};
use crate::config::spec::format::OWN_API_VERSION;
use crate::config::spec::setup::Setup;
use crate::config::spec::{
    ClusterSpec, Flag, FlagRecord, HostPort, PortMapping, Role, WrittenSetup, add_devices,
};

impl WrittenSetup {
    pub fn read(&self) -> Result<Setup> {
        let mut config = serde_json::json!({"kind": "Cluster", "apiVersion": OWN_API_VERSION});
        self.add_to(&mut config);
        let text = crate::base::yaml::to_string(&config)?;
        Ok(parse(text.as_bytes(), "the setup", &Overrides::default())?.setup)
    }
}

impl Loaded {
    /// Takes over what the config leaves to the cluster `current`: stored secrets and steps, and what
    /// flags have turned on. Returns the flags that made a difference.
    pub fn adopt(&mut self, current: Option<&ClusterSpec>) -> Result<BTreeSet<Flag>> {
        let written = self.spec.provenance.as_mut().and_then(|it| it.setup.as_mut());
        if let Some(written) = written.filter(|written| written.refers_to_stored()) {
            written
                .fill_stored(current.and_then(|spec| spec.provenance.as_ref()?.setup.as_ref()))?;
            self.setup = written.read()?;
        }
        let Some(current) = current else { return Ok(BTreeSet::new()) };
        self.spec.extras.fill_stored(&current.extras)?;
        if !self.states_encryption {
            self.spec.networking.encrypt_overlay = current.networking.encrypt_overlay;
        }
        Ok(self.spec.keep_flags(current, &self.ended, self.lists_nodes))
    }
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
                    flag.copy_addon(Some(current), self);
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
            add_devices(&mut node.devices, record.devices.iter().cloned());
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

    /// Returns the cluster's port and whether it had to be added, or `None` if it has gone or if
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
        let replaces_it = |other: &PortMapping| {
            (other.container_port, other.protocol) == (port.container_port, port.protocol)
                && !had.contains(other)
        };
        if is_taken || ports.iter().any(replaces_it) {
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

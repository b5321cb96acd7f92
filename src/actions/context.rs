//! What the tasks of one run share.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::credentials::{Authorities, Keys};
use super::host::HostSettings;
use super::pod_ranges::Ranges;
use crate::api::Api;
use crate::config::{ClusterSpec, NodeSpec, Role};
use crate::deadline;
use crate::engine::{Engine, Network};
use crate::error::{Result, eyre};
use crate::kubeadm::Effective;
use crate::node::Node;
use crate::pipeline::{Events, Group, Target};

/// A value that one task finds and the tasks after it read.
pub(super) struct Slot<T>(OnceLock<T>);

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Slot<T> {
    pub fn fill(&self, value: T) -> &T {
        self.0.get_or_init(|| value)
    }

    pub fn get(&self) -> Result<&T> {
        let name = std::any::type_name::<T>();
        self.0.get().ok_or_else(|| eyre!("a task needed {name} too early; this is a bug in kindrs"))
    }
}

#[derive(Default)]
pub(super) struct Member {
    pub image: Slot<String>,
    pub node: Slot<Node>,
    pub version: Slot<semver::Version>,
    /// The settings that count once the user's patches are applied.
    pub effective: Slot<Effective>,
    /// The names of the images that the node's containerd holds.
    pub preloaded: Slot<Vec<String>>,
    pub api: Slot<Api>,
    pub was_running: Slot<bool>,
    /// When its kubelet and controllers were restarted in place, by the node's clock.
    pub restarted_at: Slot<Timestamp>,
}

pub struct Context {
    pub engine: Engine,
    pub spec: ClusterSpec,
    pub events: Events,
    /// The containers that this run acts on.
    pub targets: Vec<Target>,
    /// Labels the containers that this run makes.
    pub run: String,
    /// How long to wait for a usable cluster.
    pub wait: Duration,
    /// Set if that wait ran out, which leaves a cluster worth keeping.
    pub wait_expired: OnceLock<()>,
    pub(super) host: HostSettings,
    pub(super) network: Slot<Network>,
    pub(super) keys: Slot<Keys>,
    pub(super) authorities: Slot<Authorities>,
    pub(super) addons: Slot<Vec<Value>>,
    pub(super) pod_ranges: Slot<Ranges>,
    members: BTreeMap<String, Member>,
}

impl Context {
    /// For a cluster that does not exist yet.
    pub fn new(engine: Engine, spec: ClusterSpec, events: Events) -> Self {
        let targets = targets(&spec);
        Self::with_targets(engine, spec, events, targets)
    }

    /// For acting on some containers of an existing cluster.
    pub fn existing(
        engine: Engine,
        spec: ClusterSpec,
        events: Events,
        members: &[&crate::state::Member],
    ) -> Result<Self> {
        let targets = members.iter().map(|member| member.target()).collect();
        let context = Self::with_targets(engine, spec, events, targets);
        for member in members {
            context.member(member.name())?.node.fill(member.node.clone());
        }
        Ok(context)
    }

    fn with_targets(
        engine: Engine,
        spec: ClusterSpec,
        events: Events,
        targets: Vec<Target>,
    ) -> Self {
        Self {
            host: HostSettings::from_environment(Some(&engine)),
            members: targets.iter().map(|t| (t.name.clone(), Member::default())).collect(),
            run: hex::encode(rand::random::<[u8; 8]>()),
            wait: deadline::secs(300),
            wait_expired: OnceLock::new(),
            network: Slot::default(),
            keys: Slot::default(),
            authorities: Slot::default(),
            addons: Slot::default(),
            pod_ranges: Slot::default(),
            engine,
            spec,
            events,
            targets,
        }
    }

    pub(super) fn member(&self, name: &str) -> Result<&Member> {
        self.members.get(name).ok_or_else(|| eyre!("{name} is not part of this run"))
    }

    pub(super) fn node(&self, name: &str) -> Result<&Node> {
        self.member(name)?.node.get()
    }

    pub(super) fn effective(&self, name: &str) -> Result<&Effective> {
        self.member(name)?.effective.get()
    }

    pub(super) fn node_spec(&self, name: &str) -> Result<&NodeSpec> {
        let node = self.spec.nodes.iter().find(|node| node.name == name);
        node.ok_or_else(|| eyre!("{name} is not in the cluster's spec"))
    }

    pub(super) fn names(&self, group: Group) -> impl Iterator<Item = &str> {
        self.targets.iter().filter(move |t| t.group == group).map(|t| t.name.as_str())
    }

    /// Control planes, then workers.
    pub(super) fn node_names(&self) -> impl Iterator<Item = &str> {
        self.names(Group::ControlPlane).chain(self.names(Group::Worker))
    }

    pub(super) fn first_control_plane(&self) -> Result<&str> {
        self.names(Group::ControlPlane).next().ok_or_else(|| eyre!("no control plane is running"))
    }

    /// The API server of the first control plane.
    pub(super) fn api(&self) -> Result<&Api> {
        self.member(self.first_control_plane()?)?.api.get()
    }
}

/// The containers that a spec asks for.
pub fn targets(spec: &ClusterSpec) -> Vec<Target> {
    let nodes =
        spec.nodes.iter().map(|node| Target { name: node.name.clone(), group: group(node) });
    let balancer = Target { name: spec.load_balancer_name(), group: Group::LoadBalancer };
    nodes.chain(spec.has_load_balancer().then_some(balancer)).collect()
}

pub(super) fn group(node: &NodeSpec) -> Group {
    match node.role {
        Role::ControlPlane => Group::ControlPlane,
        Role::Worker => Group::Worker,
    }
}

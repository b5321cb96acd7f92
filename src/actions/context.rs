//! What the tasks of one run share.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::credentials::{Authorities, Keys};
use super::host::HostSettings;
use super::kubeadm;
use super::pod_ranges::Ranges;
use super::release::Release;
use super::restore::Restoring;
use crate::api::Api;
use crate::config::{ClusterSpec, NodeSpec, Role};
use crate::engine::{Engine, Network};
use crate::error::{Result, eyre};
use crate::kubeadm::Effective;
use crate::node::Node;
use crate::pipeline::{Events, Group, Target};
use crate::{deadline, state};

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
    /// For a node that joins a running etcd: each member as `name=URL`.
    pub etcd_members: Slot<Vec<String>>,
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
    /// How long pods get to leave a node; zero leaves them where they are.
    pub drain_limit: Duration,
    /// The whole cluster as it was when this run began. Empty for a new one.
    pub(super) existing: Vec<state::Member>,
    /// The control plane through which a change is made.
    seed: Option<String>,
    pub(super) lock: tokio::sync::Mutex<Option<state::Lock>>,
    pub(super) release: Slot<Arc<Release>>,
    pub(super) restoring: Slot<Restoring>,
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
        members: &[&state::Member],
    ) -> Result<Self> {
        let targets = members.iter().map(|member| member.target()).collect();
        let context = Self::with_targets(engine, spec, events, targets);
        for member in members {
            context.member(member.name())?.node.fill(member.node.clone());
        }
        Ok(context)
    }

    /// For changing a cluster. The targets need not exist yet, and every container that does is at hand.
    pub async fn changing(
        engine: Engine,
        spec: ClusterSpec,
        events: Events,
        cluster: &state::Cluster,
        targets: Vec<Target>,
    ) -> Result<Self> {
        let mut cx = Self::with_targets(engine, spec, events, targets);
        cx.existing = cluster.members.clone();
        cx.host = HostSettings::of(&cluster.control_plane()?.container);
        for member in &cluster.members {
            cx.members.entry(member.name().to_owned()).or_default().node.fill(member.node.clone());
        }
        let nodes = cluster.nodes().filter(|member| cx.spec.node(member.name()).is_some());
        let observe = async |member: &state::Member| match kubeadm::observe(&cx, &member.node).await
        {
            // Its image may be no node image, and it must still be possible to remove it.
            Err(_) if member.never_started() => Ok(()),
            other => other.map(drop),
        };
        try_join_all(nodes.map(observe)).await?;
        cx.seed = cx.choose_seed().await;
        Ok(cx)
    }

    /// The best control plane has a working API server, and is not being acted on.
    async fn choose_seed(&self) -> Option<String> {
        let rank = async |member: &state::Member| {
            let name = member.name();
            let api = Api::new(&member.node, self.effective(name).ok()?.api_port).await.ok()?;
            let checks = self.member(name).ok()?.api.fill(api).failing_checks();
            let checks = tokio::time::timeout(deadline::secs(5), checks).await;
            let works = matches!(checks, Ok(Ok(failing)) if failing.is_empty());
            Some((!works, self.is_target(name), name.to_owned()))
        };
        let running = self.running(Group::ControlPlane);
        join_all(running.map(rank)).await.into_iter().flatten().min().map(|(.., name)| name)
    }

    /// For a container that the spec does not ask for yet.
    pub fn add_target(&mut self, name: &str, group: Group) {
        self.members.entry(name.to_owned()).or_default();
        self.targets.push(Target { name: name.to_owned(), group });
    }

    pub(super) fn is_target(&self, name: &str) -> bool {
        self.targets.iter().any(|target| target.name == name)
    }

    pub(super) fn is_running(&self, name: &str) -> bool {
        self.existing.iter().any(|member| member.name() == name && member.is_running())
    }

    fn running(&self, group: Group) -> impl Iterator<Item = &state::Member> {
        self.existing.iter().filter(move |member| member.group == group && member.is_running())
    }

    /// Frees the lock, if a task of this run took it.
    pub async fn unlock(&self) {
        if let Some(lock) = self.lock.lock().await.take() {
            lock.release().await;
        }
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
            drain_limit: deadline::secs(300),
            existing: Vec::new(),
            seed: None,
            lock: Default::default(),
            release: Slot::default(),
            restoring: Slot::default(),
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
        self.spec.node(name).ok_or_else(|| eyre!("{name} is not in the cluster's spec"))
    }

    pub(super) fn names(&self, group: Group) -> impl Iterator<Item = &str> {
        self.targets.iter().filter(move |t| t.group == group).map(|t| t.name.as_str())
    }

    /// Control planes first.
    pub(super) fn node_names(&self) -> impl Iterator<Item = &str> {
        [Group::ControlPlane, Group::Etcd, Group::Worker]
            .into_iter()
            .flat_map(|group| self.names(group))
    }

    /// The one that starts first, or through which a change is made.
    pub(super) fn first_control_plane(&self) -> Result<&str> {
        let first = self.seed.as_deref().or(self.names(Group::ControlPlane).next());
        first.ok_or_else(|| eyre!("no control plane is running"))
    }

    /// The API server of the first control plane.
    pub fn api(&self) -> Result<&Api> {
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
        Role::Etcd => Group::Etcd,
        Role::Worker => Group::Worker,
    }
}

//! Clusters as read back from the engine, which is the only place that knows about them.

pub mod labels;
mod lock;
pub mod stored;

use std::collections::BTreeMap;
use std::net::IpAddr;

pub use self::lock::Lock;
use crate::config::ClusterSpec;
use crate::engine::{Container, Engine, State};
use crate::error::{Hint, Result, eyre};
use crate::node::{Files, Node};
use crate::pipeline::{Group, Target};

/// Ends the name of a container while another takes its place. No host name has an underscore.
pub const REPLACED: &str = "_replaced";

/// Follows the name of a container while a snapshot is restored, and is followed by that run's ID.
pub const SET_ASIDE: &str = "_before-";

/// With the volume at `/var`, this is a node's state.
pub const STATE: [&str; 5] =
    ["/etc/kubernetes", "/kind", "/etc/containerd", "/etc/cni", "/opt/cni/bin"];

/// Holds a word from a node's making until it has become part of the cluster, and is then emptied.
pub const UNFINISHED: &str = "/kind/kindrs/unfinished";

/// One container of a cluster.
#[derive(Clone)]
pub struct Member {
    pub container: Container,
    pub group: Group,
    pub node: Node,
}

impl Member {
    pub fn name(&self) -> &str {
        &self.container.name
    }

    pub fn is_running(&self) -> bool {
        self.container.state == State::Running
    }

    /// Running or frozen.
    pub fn is_up(&self) -> bool {
        matches!(self.container.state, State::Running | State::Paused)
    }

    pub fn never_started(&self) -> bool {
        self.container.state == State::Created
    }

    /// Whether this is a node whose making was cut short.
    pub async fn is_unfinished(&self) -> Result<bool> {
        if !self.is_node() || self.container.keeps_running {
            return Ok(false);
        }
        Ok(self.node.read(UNFINISHED).await?.map_or(self.never_started(), |word| !word.is_empty()))
    }

    pub async fn mark_finished(&self) -> Result<()> {
        if self.is_node() {
            self.node.write(&Files::new().file(UNFINISHED, 0o644, "")).await
        } else {
            Ok(())
        }
    }

    /// The engine's word for it, such as `running` or `exited`.
    pub fn state(&self) -> String {
        format!("{:?}", self.container.state).to_lowercase()
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        let Container { ipv4, ipv6, .. } = self.container;
        ipv4.map(IpAddr::V4).into_iter().chain(ipv6.map(IpAddr::V6)).collect()
    }

    /// Whether it is a Kubernetes node.
    pub fn is_node(&self) -> bool {
        self.group.is_node()
    }

    pub fn target(&self) -> Target {
        Target { name: self.name().to_owned(), group: self.group }
    }
}

/// A cluster made by kindrs, by kind or by another tool that uses kind's labels.
#[derive(Clone)]
pub struct Cluster {
    pub name: String,
    /// Control planes, etcd's nodes, workers, then the rest; each in the order of their numbers.
    pub members: Vec<Member>,
    /// Left by a replacement that was cut short.
    pub replaced: Vec<Member>,
    /// Left by a restore that was cut short.
    pub set_aside: Vec<Member>,
}

impl Cluster {
    /// Sorted by name.
    pub async fn all(engine: &Engine) -> Result<Vec<Self>> {
        Self::list(engine, None).await
    }

    pub async fn find(engine: &Engine, name: &str) -> Result<Option<Self>> {
        Ok(Self::list(engine, Some(name)).await?.pop())
    }

    /// Like `find`, but a missing cluster is an error that lists the existing ones.
    pub async fn open(engine: &Engine, name: &str) -> Result<Self> {
        if let Some(cluster) = Self::find(engine, name).await? {
            return Ok(cluster);
        }
        let names: Vec<_> = Self::all(engine).await?.into_iter().map(|other| other.name).collect();
        Err(eyre!("there is no cluster named {name:?}").hint(if names.is_empty() {
            "this engine has no clusters; `kindrs create cluster` makes one".to_owned()
        } else {
            format!("choose one with --name: {}", names.join(", "))
        }))
    }

    pub async fn ensure_absent(engine: &Engine, name: &str) -> Result<()> {
        if Self::find(engine, name).await?.is_none() {
            return Ok(());
        }
        // Wrappers around kind match these words.
        Err(eyre!("node(s) already exist for a cluster with the name {name:?}").hint(format!(
            "choose another --name, or remove that cluster: kindrs delete cluster --name {name}"
        )))
    }

    /// The name of the cluster that has a container of this name.
    pub async fn of_member(engine: &Engine, member: &str) -> Result<Option<String>> {
        let has_it = |cluster: &Self| cluster.members.iter().any(|m| m.name() == member);
        Ok(Self::all(engine).await?.into_iter().find(has_it).map(|cluster| cluster.name))
    }

    async fn list(engine: &Engine, name: Option<&str>) -> Result<Vec<Self>> {
        let mut clusters = BTreeMap::<String, Vec<Member>>::new();
        for container in engine.list_containers(labels::CLUSTER, name).await? {
            let Some(cluster) = container.labels.get(labels::CLUSTER).cloned() else { continue };
            if name.is_some_and(|name| name != cluster) {
                continue;
            }
            let group = labels::group(container.labels.get(labels::ROLE).map(String::as_str));
            let node = Node::new(engine.clone(), container.id.clone(), container.name.clone());
            clusters.entry(cluster).or_default().push(Member { container, group, node });
        }
        let cluster = |(name, mut members): (String, Vec<Member>)| {
            members.sort_by_cached_key(|m| (m.group, m.name().len(), m.name().to_owned()));
            let (set_aside, members): (_, Vec<_>) =
                members.into_iter().partition(|m| m.name().contains(SET_ASIDE));
            let (replaced, members) =
                members.into_iter().partition(|m| m.name().ends_with(REPLACED));
            Self { name, members, replaced, set_aside }
        };
        Ok(clusters.into_iter().map(cluster).collect())
    }

    pub fn group(&self, group: Group) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |member| member.group == group)
    }

    /// Those that would hold etcd's members.
    pub fn etcd_hosts(&self) -> impl Iterator<Item = &Member> {
        self.group(if self.group(Group::Etcd).next().is_some() {
            Group::Etcd
        } else {
            Group::ControlPlane
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_node())
    }

    /// The members with these names, each once, in the cluster's order.
    pub fn named(&self, names: &[String]) -> Result<Vec<&Member>> {
        let known: Vec<_> = self.members.iter().map(Member::name).collect();
        if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
            return Err(eyre!("cluster {:?} has no node named {unknown:?}", self.name)
                .hint(format!("its nodes are {}", known.join(", "))));
        }
        Ok(self.members.iter().filter(|m| names.iter().any(|name| name == m.name())).collect())
    }

    /// A running control plane if there is one, else a stopped one.
    pub fn control_plane(&self) -> Result<&Member> {
        let best = self.group(Group::ControlPlane).min_by_key(|member| !member.is_running());
        best.ok_or_else(|| {
            eyre!("cluster {:?} has no control plane", self.name)
                .hint(format!("remove what is left: kindrs delete cluster --name {}", self.name))
        })
    }

    pub fn is_ours(&self) -> bool {
        self.containers().any(|container| container.labels.contains_key(labels::FORMAT))
    }

    /// Whether its creation was cut short, or is still going on.
    pub async fn is_half_made(&self) -> Result<bool> {
        for member in self.nodes() {
            if !member.is_unfinished().await? {
                return Ok(false);
            }
        }
        Ok(self.replaced.is_empty() && self.set_aside.is_empty())
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        let all = self.members.iter().chain(&self.replaced).chain(&self.set_aside);
        all.map(|member| &member.container)
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name() == name)
    }

    pub fn ensure_ours(&self) -> Result<()> {
        if self.is_ours() {
            return Ok(());
        }
        Err(eyre!("cluster {:?} was not made by kindrs", self.name).hint(
            "kindrs can list, load into, export from and delete it; for anything else, \
             create it again with kindrs",
        ))
    }

    /// The stored spec, less the nodes whose containers have gone. Only our own clusters have one.
    pub async fn spec(&self) -> Result<ClusterSpec> {
        self.ensure_ours()?;
        let stored = stored::read(self.nodes().map(|member| &member.node)).await?;
        let mut spec = stored.without(|node| self.member(&node.name).is_none());
        for node in &mut spec.nodes {
            // A container is made from an image's ID once the name has moved on to another image.
            let used = self.member(&node.name).map(|member| member.container.image.clone());
            let named = used.clone().filter(|image| !image.starts_with("sha256:"));
            node.image = named.or(node.image.take()).or(used);
        }
        Ok(spec)
    }
}

/// Removes a container of a cluster with all its data.
pub async fn remove(engine: &Engine, container: &Container) -> Result<()> {
    engine.remove(&container.id).await?;
    match container.labels.get(labels::VOLUME) {
        Some(volume) => engine.remove_volume(volume).await,
        None => Ok(()),
    }
}

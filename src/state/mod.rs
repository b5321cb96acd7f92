//! Clusters as read back from the engine, which is the only place that knows about them.

pub mod labels;
pub mod stored;

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::config::ClusterSpec;
use crate::engine::{Container, Engine, State};
use crate::error::{Hint, Result, eyre};
use crate::node::Node;
use crate::pipeline::{Group, Target};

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
        matches!(self.group, Group::ControlPlane | Group::Worker)
    }

    pub fn target(&self) -> Target {
        Target { name: self.name().to_owned(), group: self.group }
    }
}

/// A cluster made by kindrs, by kind or by another tool that uses kind's labels.
#[derive(Clone)]
pub struct Cluster {
    pub name: String,
    /// Control planes, then workers, then the rest; each in the order of their numbers.
    pub members: Vec<Member>,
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
            Self { name, members }
        };
        Ok(clusters.into_iter().map(cluster).collect())
    }

    pub fn group(&self, group: Group) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |member| member.group == group)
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
        self.members.iter().any(|member| member.container.labels.contains_key(labels::FORMAT))
    }

    /// The stored spec, less the nodes whose containers have gone. Only our own clusters have one.
    pub async fn spec(&self) -> Result<ClusterSpec> {
        if !self.is_ours() {
            return Err(eyre!("cluster {:?} was not made by kindrs", self.name).hint(
                "kindrs can list, load into, export from and delete it; for anything else, \
                 create it again with kindrs",
            ));
        }
        let mut spec = stored::read(self.nodes().map(|member| &member.node)).await?;
        spec.nodes.retain(|node| self.nodes().any(|member| member.name() == node.name));
        for node in &mut spec.nodes {
            // The default image depends on the version of kindrs, so name the one that was used.
            let member = self.nodes().find(|member| member.name() == node.name);
            node.image = node.image.take().or(member.map(|member| member.container.image.clone()));
        }
        Ok(spec)
    }
}

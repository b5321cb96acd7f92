//! What is known about a cluster at one moment. It is plain data, from which every command decides.

use semver::Version;

use super::group::{Group, containers_of};
use super::phase::NodePhase;
use super::roster::Away;
use crate::base::error::{Hint, Result, eyre};
use crate::config::ClusterSpec;
use crate::engine::State;
use crate::etcd::Health;

/// A fact, or the reason why it is unknown.
pub type Known<T> = std::result::Result<T, String>;

#[derive(Clone, Debug)]
pub struct Observed {
    pub name: String,
    /// The stored spec, which may list nodes that have no container.
    pub stored: Known<ClusterSpec>,
    /// The nodes and the load balancer. The list is empty if the cluster does not exist.
    pub nodes: Vec<ObservedNode>,
    /// etcd's own list of members, which is empty if the user runs etcd.
    pub etcd: Known<Vec<EtcdMember>>,
    /// Whether any API server has answered. Only then are `registration`s and `bypasses_balancer` known.
    pub api: Known<()>,
    /// Whether nodes and add-ons still go straight to the first control plane.
    pub bypasses_balancer: bool,
    pub restore: Option<Restore>,
    /// The engines that do not answer. Their nodes are in the phase `Unknown`.
    pub away: Vec<Away>,
}

#[derive(Clone, Debug)]
pub struct ObservedNode {
    pub name: String,
    pub group: Group,
    pub phase: NodePhase,
    /// The state that the engine reports. It is `None` without a container, and while the engine is
    /// away.
    pub state: Option<State>,
    /// The command that made the container.
    pub run: String,
    pub image_id: String,
    pub files: NodeFiles,
    /// The health of the node's etcd member, if that runs and was asked.
    pub etcd: Option<Health>,
    /// Whether its API server works, if that runs and was asked.
    pub api: Option<Known<()>>,
    pub registration: Option<Registration>,
}

/// What a node's files say.
#[derive(Clone, Debug, Default)]
pub struct NodeFiles {
    /// The Kubernetes version of the node's image, and so of its kubelet.
    pub version: Option<Version>,
    /// Whether it has its credentials and its kubeadm config.
    pub is_configured: bool,
    /// Whether it has an API server's manifest.
    pub has_api_server: bool,
    /// The versions in the manifests of its API server and controllers.
    pub components: Vec<Version>,
    /// The image tag of the node's etcd member, if it has one.
    pub etcd_tag: Option<String>,
    /// The members that its API server talks to.
    pub etcd_servers: Vec<String>,
    /// Returns the image of an unfinished upgrade.
    pub upgrading: Option<String>,
    /// The content of `paths::UPGRADED`.
    pub upgraded: Option<String>,
}

/// A node's Node object.
#[derive(Clone, Debug)]
pub struct Registration {
    pub ready: bool,
    /// Whether it still has a taint from a time when it was down.
    pub tainted: bool,
    /// Whether a drain of ours has cordoned the node.
    pub cordoned: bool,
}

#[derive(Clone, Debug)]
pub struct EtcdMember {
    /// The name of the member's container.
    pub name: String,
    pub votes: bool,
}

/// A restore that has not ended.
#[derive(Clone, Debug)]
pub struct Restore {
    pub run: String,
    pub stage: RestoreStage,
    /// Whether there was a cluster before it.
    pub has_previous: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RestoreStage {
    /// No new container has served. `nodes` describes the previous ones, if there are any.
    Copying,
    /// The new containers are whole, and may have been used.
    Starting,
    /// Only the previous containers are left to remove.
    Usable,
}

impl ObservedNode {
    pub fn missing(name: &str, group: Group) -> Self {
        Self {
            name: name.to_owned(),
            group,
            phase: NodePhase::Missing,
            state: None,
            run: String::new(),
            image_id: String::new(),
            files: NodeFiles::default(),
            etcd: None,
            api: None,
            registration: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.state == Some(State::Running)
    }

    /// Returns whether it is running or frozen.
    pub fn is_up(&self) -> bool {
        matches!(self.state, Some(State::Running | State::Paused))
    }

    /// Returns whether it runs and is Ready. The API takes most of a minute to notice that a node
    /// has stopped.
    pub fn is_ready(&self) -> bool {
        self.is_running() && self.registration.as_ref().is_some_and(|its| its.ready)
    }

    pub fn is_cordoned(&self) -> bool {
        self.registration.as_ref().is_some_and(|its| its.cordoned)
    }

    pub fn is_missing(&self) -> bool {
        self.phase == NodePhase::Missing
    }

    /// Returns whether its engine does not answer.
    pub fn is_away(&self) -> bool {
        self.state.is_none() && !self.is_missing()
    }

    pub fn never_started(&self) -> bool {
        self.state == Some(State::Created)
    }
}

impl Observed {
    /// Returns the state before anything was read or asked.
    pub fn nothing(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            stored: Err("the cluster does not exist".to_owned()),
            nodes: Vec::new(),
            etcd: Err("it was not asked".to_owned()),
            api: Err("it was not asked".to_owned()),
            bypasses_balancer: false,
            restore: None,
            away: Vec::new(),
        }
    }

    pub fn node(&self, name: &str) -> Option<&ObservedNode> {
        self.nodes.iter().find(|node| node.name == name)
    }

    pub fn group(&self, group: Group) -> impl Iterator<Item = &ObservedNode> {
        self.nodes.iter().filter(move |node| node.group == group)
    }

    pub fn names(&self, is_wanted: impl Fn(&ObservedNode) -> bool) -> Vec<String> {
        self.nodes.iter().filter(|node| is_wanted(node)).map(|node| node.name.clone()).collect()
    }

    /// Fails unless the cluster has these nodes.
    pub fn check_names(&self, names: &[String]) -> Result<()> {
        check_names(&self.name, self.nodes.iter().map(|node| node.name.as_str()).collect(), names)
    }

    pub fn stored(&self) -> Result<&ClusterSpec> {
        self.stored.as_ref().map_err(|reason| eyre!("{reason}"))
    }

    /// Returns the stored spec, less the nodes whose containers have gone.
    pub fn spec(&self) -> Result<ClusterSpec> {
        Ok(self
            .stored()?
            .without(|node| self.node(&node.name).is_none_or(ObservedNode::is_missing)))
    }

    /// Returns the group whose nodes hold etcd's members.
    pub fn etcd_group(&self) -> Group {
        if self.group(Group::Etcd).next().is_some() { Group::Etcd } else { Group::ControlPlane }
    }

    fn existing_nodes(&self) -> impl Iterator<Item = &ObservedNode> {
        self.nodes.iter().filter(|node| node.group.is_node() && !node.is_missing())
    }

    /// Returns whether `create` was cut short, or is still going on. It marks control planes last.
    pub fn is_being_created(&self) -> bool {
        let is_creating = |node: &ObservedNode| node.phase == NodePhase::Creating;
        let mut planes =
            self.existing_nodes().filter(|node| node.group == Group::ControlPlane).peekable();
        let unfinished = match planes.peek() {
            Some(_) => planes.all(is_creating),
            None => self.existing_nodes().all(is_creating),
        };
        unfinished && !self.nodes.is_empty() && self.restore.is_none() && self.away.is_empty()
    }

    /// Returns whether it is certain that nobody has stored anything in the cluster.
    pub fn never_served(&self) -> bool {
        if let Some(restore) = &self.restore {
            return restore.stage == RestoreStage::Copying && !restore.has_previous;
        }
        // A control plane that was removed by hand may have served.
        let has_plane = self.existing_nodes().any(|node| node.group == Group::ControlPlane);
        let is_blank = |node: &ObservedNode| {
            node.phase == NodePhase::Creating
                && !node.files.has_api_server
                && (has_plane || !node.files.is_configured)
        };
        !self.nodes.is_empty() && self.away.is_empty() && self.existing_nodes().all(is_blank)
    }

    /// Returns the image of an unfinished upgrade.
    pub fn upgrading(&self) -> Option<&str> {
        self.nodes.iter().find_map(|node| node.files.upgrading.as_deref())
    }

    pub fn is_etcd_member(&self, name: &str) -> Known<bool> {
        Ok(self.etcd.as_ref()?.iter().any(|member| member.name == name))
    }

    /// Adds the Node objects, by container name, and the nodes that have no container.
    pub fn complete(&mut self, registered: Vec<(String, Registration)>) {
        let mut expected = self.stored.as_ref().map(containers_of).unwrap_or_default();
        let is_registered = |name: &str| registered.iter().any(|(other, _)| other == name);
        // A join that was cut short may have left nothing but its entry in the spec.
        let is_unused = |name: &str| {
            self.api.is_ok() && !is_registered(name) && self.is_etcd_member(name) == Ok(false)
        };
        expected.retain(|(name, group)| !group.is_node() || !is_unused(name));
        let members = self.etcd.iter().flatten().map(|member| &member.name);
        for name in members.chain(registered.iter().map(|(name, _)| name)) {
            expected.extend(self.group_by_name(name).map(|group| (name.clone(), group)));
        }
        for (name, group) in expected {
            if self.node(&name).is_none() {
                let phase = match self.away_with(&name, group) {
                    Some(away) => NodePhase::Unknown(away.to_string()),
                    None => NodePhase::Missing,
                };
                self.nodes.push(ObservedNode { phase, ..ObservedNode::missing(&name, group) });
            }
        }
        self.nodes.sort_by_cached_key(|node| (node.group, node.name.len(), node.name.clone()));
        for node in &mut self.nodes {
            let own = registered.iter().find(|(name, _)| *name == node.name);
            node.registration = own.map(|(_, registration)| registration.clone());
        }
    }

    /// Returns an engine that is away, and that may have this container.
    fn away_with(&self, name: &str, group: Group) -> Option<&Away> {
        let spec = self.stored.as_ref().ok().filter(|s| !group.is_node() || s.node(name).is_some());
        let own = spec.and_then(|spec| spec.engine_of(name));
        self.away.iter().find(|away| own.is_none_or(|own| own.name == away.engine))
    }

    /// Returns `None` for a name that no container of this cluster would have.
    fn group_by_name(&self, name: &str) -> Option<Group> {
        let role = name.strip_prefix(&self.name)?.trim_end_matches(|c: char| c.is_ascii_digit());
        match role {
            "-control-plane" => Some(Group::ControlPlane),
            "-etcd" => Some(Group::Etcd),
            "-worker" => Some(Group::Worker),
            _ => None,
        }
    }
}

pub(super) fn check_names(cluster: &str, known: Vec<&str>, names: &[String]) -> Result<()> {
    match names.iter().find(|name| !known.contains(&name.as_str())) {
        Some(unknown) => Err(eyre!("cluster {cluster:?} has no node named {unknown:?}")
            .hint(format!("its nodes are {}", known.join(", ")))),
        None => Ok(()),
    }
}

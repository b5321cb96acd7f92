//! A cluster as containers, etcd's members and Node objects, and how it looks when observed.

use std::collections::BTreeMap;

use semver::Version;

use crate::config::ClusterSpec;
use crate::engine::State;
use crate::etcd::Health;
use crate::plan::upgrade::Target;
use crate::state::{
    EtcdMember, Evidence, Group, NodeFiles, NodePhase, Observed, ObservedNode, Registration,
    Restore, RestoreStage,
};

pub fn version(minor: u64) -> Version {
    Version::new(1, minor, 0)
}

/// Returns the image that every upgrade in the model moves to.
pub fn target() -> Target {
    Target { image: "next".into(), image_id: "34".into(), version: version(34), etcd_tag: None }
}

#[derive(Clone, Debug)]
pub struct Container {
    pub group: Group,
    pub state: State,
    pub run: usize,
    pub has_restart_policy: bool,
    pub unfinished: Option<bool>,
    pub leaving: bool,
    /// Whether the kubelet runs. It does not from a control plane's resignation until its next boot.
    pub has_kubelet: bool,
    /// Whether it is being replaced, and whether the new container has taken over.
    pub replacement: Option<bool>,
    pub files: NodeFiles,
    /// Whether a user has stored something on it.
    pub has_data: bool,
    /// Whether a command that was allowed to remove it has begun to.
    pub is_condemned: bool,
}

#[derive(Clone, Default)]
pub struct World {
    pub containers: BTreeMap<String, Container>,
    pub stored: Option<ClusterSpec>,
    /// etcd's members, each with whether it votes.
    pub members: BTreeMap<String, bool>,
    /// The Node objects, each with whether it is cordoned.
    pub registered: BTreeMap<String, bool>,
    pub bypasses_balancer: bool,
    /// An unfinished restore, with the world that it set aside.
    pub restore: Option<(Restore, Box<World>)>,
    /// The present command.
    pub run: usize,
    /// How many more changes it gets to make.
    pub fuel: usize,
    /// The nodes whose data the present command may destroy.
    pub may_remove: Vec<String>,
}

impl World {
    pub fn runs(&self, name: &str) -> bool {
        self.containers.get(name).is_some_and(|container| container.state == State::Running)
    }

    pub fn voters(&self) -> Vec<String> {
        self.members.iter().filter(|(_, votes)| **votes).map(|(name, _)| name.clone()).collect()
    }

    fn is_majority(&self, counts: impl Fn(&str) -> bool) -> bool {
        let voters = self.voters();
        2 * voters.iter().filter(|name| counts(name)).count() > voters.len()
    }

    fn runs_etcd(&self, name: &str) -> bool {
        self.runs(name) && self.containers[name].files.etcd_tag.is_some()
    }

    pub fn has_quorum(&self) -> bool {
        self.is_majority(|name| self.runs_etcd(name))
    }

    /// Returns whether starting every container would give etcd its quorum.
    pub fn can_have_quorum(&self) -> bool {
        self.is_majority(|name| self.containers.contains_key(name))
    }

    pub fn serves(&self, name: &str) -> bool {
        let Some(Container { files, has_kubelet, .. }) = self.containers.get(name) else {
            return false;
        };
        let is_reached = |name: &str| self.runs_etcd(name) && self.members.contains_key(name);
        let knows =
            |member: &String| files.etcd_servers.contains(&format!("https://{member}:2379"));
        let has_etcd = is_reached(name)
            || self.members.keys().any(|member| knows(member) && is_reached(member));
        self.runs(name) && files.has_api_server && *has_kubelet && has_etcd && self.has_quorum()
    }

    pub fn has_api(&self) -> bool {
        self.containers.keys().any(|name| self.serves(name))
    }

    pub fn observe(&self) -> Observed {
        if let Some((restore @ Restore { stage: RestoreStage::Copying, .. }, previous)) =
            &self.restore
        {
            return Observed { restore: Some(restore.clone()), ..previous.observe() };
        }
        let mut now = Observed::nothing("kind");
        if self.containers.is_empty() {
            return now;
        }
        now.nodes = self
            .containers
            .iter()
            .map(|(name, container)| self.observe_node(name, container))
            .collect();
        now.stored = self.stored.clone().ok_or("no node holds the spec".to_owned());
        now.restore = self.restore.as_ref().map(|(restore, _)| restore.clone());
        if self.members.keys().any(|name| self.runs_etcd(name)) {
            let member =
                |(name, votes): (&String, &bool)| EtcdMember { name: name.clone(), votes: *votes };
            now.etcd = Ok(self.members.iter().map(member).collect());
        }
        let mut registered = Vec::new();
        if self.has_api() {
            now.api = Ok(());
            now.bypasses_balancer = self.bypasses_balancer;
            for (name, &cordoned) in &self.registered {
                let ready = self.runs(name) && self.containers[name].has_kubelet;
                registered.push((name.clone(), Registration { ready, tainted: !ready, cordoned }));
            }
        }
        now.complete(registered);
        now
    }

    fn observe_node(&self, name: &str, container: &Container) -> ObservedNode {
        let &Container {
            group, state, has_restart_policy, unfinished, leaving, replacement, ..
        } = container;
        let is_healthy = self.has_quorum() && self.members.contains_key(name);
        let health = if is_healthy {
            Health::Healthy { leader: false }
        } else {
            Health::Down(String::new())
        };
        ObservedNode {
            phase: NodePhase::of(&Evidence {
                state,
                has_restart_policy,
                replacement,
                unfinished,
                leaving,
            }),
            state: Some(state),
            run: container.run.to_string(),
            image_id: container
                .files
                .version
                .as_ref()
                .map(|version| version.minor.to_string())
                .unwrap_or_default(),
            files: container.files.clone(),
            etcd: self.runs_etcd(name).then_some(health),
            ..ObservedNode::missing(name, group)
        }
    }

    /// A user stores something wherever that works.
    pub fn store_data(&mut self) {
        if !self.has_api() {
            return;
        }
        for (name, container) in &mut self.containers {
            let holds = self.registered.contains_key(name)
                || container.files.has_api_server
                    && self.restore.is_none()
                    && self.registered.is_empty();
            container.has_data |= holds && container.state == State::Running;
        }
    }

    /// A user removes a container, but not one without which no tool could save the cluster.
    pub fn lose(&mut self, name: &str) {
        let mut after = self.clone();
        let lost = after.containers.remove(name);
        let is_whole =
            |one: &Container| one.has_restart_policy && one.replacement.is_none() && !one.leaving;
        let mut planes = after.containers.values().filter(|one| one.group == Group::ControlPlane);
        let has_plane = planes.any(|one| is_whole(one) && one.files.etcd_servers.len() != 1);
        if has_plane
            && after.can_have_quorum()
            && self.restore.is_none()
            && lost.is_some_and(|one| one.replacement.is_none())
        {
            *self = after;
        }
    }

    pub fn freeze(&mut self, name: &str) {
        if self.runs(name) {
            self.containers
                .entry(name.to_owned())
                .and_modify(|container| container.state = State::Paused);
        }
    }

    pub fn reboot(&mut self) {
        for container in self
            .containers
            .values_mut()
            .filter(|one| matches!(one.state, State::Running | State::Paused))
        {
            container.state =
                if container.has_restart_policy { State::Running } else { State::Exited };
            container.has_kubelet = true;
        }
    }
}

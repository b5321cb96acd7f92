//! One container of a cluster.

use std::net::IpAddr;
use std::time::Duration;

use super::group::Group;
use super::labels;
use crate::base::error::Result;
use crate::engine::{Bind, Container, Engine, State};
use crate::node::{Files, Node};
use crate::render::paths::{PREPARED, UNFINISHED};

#[derive(Clone)]
pub struct Member {
    pub container: Container,
    pub group: Group,
    pub node: Node,
    /// The name of the member's engine, if its cluster spans several.
    pub engine_name: Option<String>,
}

impl Member {
    /// Returns the volumes of prepared images that it has mounted, each with its path.
    pub fn prepared(&self) -> impl Iterator<Item = Bind> {
        let mounts = self.container.mounts.iter().filter(|(path, _)| path.starts_with(PREPARED));
        mounts.filter_map(|(path, volume)| {
            Some(Bind {
                host: volume.clone()?,
                container: path.clone(),
                options: vec!["ro".into()],
            })
        })
    }

    pub(super) fn new(engine: &Engine, engine_name: Option<String>, container: Container) -> Self {
        let group = labels::group(container.labels.get(labels::ROLE).map(String::as_str));
        let node = Node::new(engine.clone(), container.id.clone(), container.name.clone());
        Self { container, group, node, engine_name }
    }

    /// Returns the same container, under the name that it had before it made way for another.
    pub(super) fn as_before(&self) -> Self {
        let name = self.name().rsplit_once('_').map_or(self.name(), |(name, _)| name).to_owned();
        Self::new(
            self.node.engine(),
            self.engine_name.clone(),
            Container { name, ..self.container.clone() },
        )
    }

    pub fn name(&self) -> &str {
        &self.container.name
    }

    pub fn is_running(&self) -> bool {
        self.container.state == State::Running
    }

    /// Returns whether it is running or frozen.
    pub fn is_up(&self) -> bool {
        matches!(self.container.state, State::Running | State::Paused)
    }

    pub fn never_started(&self) -> bool {
        self.container.state == State::Created
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.container.labels.get(key).map(String::as_str)
    }

    /// Records that it is part of the cluster. Only from here on does it return after a reboot.
    pub async fn mark_finished(&self) -> Result<()> {
        self.node.engine().keep_running(self.node.id()).await?;
        // Podman 4 cannot change a restart policy, so nodes have a marker too.
        if self.is_node() {
            self.node.write(&Files::new().file(UNFINISHED, 0o644, "")).await?;
        }
        Ok(())
    }

    /// Starts the container, whatever its state.
    pub async fn start(&self) -> Result<()> {
        let engine = self.node.engine();
        let id = self.node.id();
        match self.container.state {
            State::Running => return Ok(()),
            State::Paused => return self.thaw().await,
            // The engine would sit out its back-off.
            State::Restarting => engine.stop(id, Duration::ZERO).await?,
            _ => {}
        }
        engine.start(id).await
    }

    /// Unpauses the container if it is frozen.
    pub async fn thaw(&self) -> Result<()> {
        if self.container.state == State::Paused {
            self.node.engine().unpause(self.node.id()).await?;
        }
        Ok(())
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.container.addresses().collect()
    }

    /// Returns whether it is a Kubernetes node.
    pub fn is_node(&self) -> bool {
        self.group.is_node()
    }
}

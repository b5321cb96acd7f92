//! Making and starting a container of a cluster. Every node and load balancer comes from here.

use super::containers::{self, Draft, Placement};
use super::{Env, agent, loopback_proxy};
use crate::base::error::{self, Hint, Result};
use crate::config::ClusterSpec;
use crate::engine::{Engine, NameInUse, Network, PortInUse};
use crate::node::Node;
use crate::pipeline::Task;
use crate::state::HostSettings;

/// How often free ports are chosen anew when someone else takes one first.
const PORT_ATTEMPTS: usize = 5;

pub fn start_task<'a, C>() -> Task<'a, C> {
    Task::new("start", "Starting containers")
}

pub fn boot_task<'a, C>() -> Task<'a, C> {
    Task::new("boot", "Booting nodes").waits()
}

/// What a container starts with: nothing but its image, a snapshot, or the state of the one it replaces.
pub trait Contents {
    /// What filling has learnt about the container.
    type Filled;

    /// Adds mounts, labels and ports before the container is created.
    fn edit_container(&self, engine: &Engine, draft: &mut Draft);

    /// Writes into the container before its first start.
    async fn fill(&self, node: &Node) -> Result<Self::Filled>;
}

/// Where a cluster's containers go.
pub struct Site<'a> {
    env: &'a Env,
    spec: &'a ClusterSpec,
    pub host: HostSettings,
    pub network: Network,
}

/// A container that is filled, and has not started yet.
pub struct Unstarted<'c, C: Contents> {
    draft: Draft,
    contents: &'c C,
    node: Node,
    filled: C::Filled,
}

impl<'a> Site<'a> {
    /// Makes the network if it is missing.
    pub async fn open(env: &'a Env, spec: &'a ClusterSpec, mut host: HostSettings) -> Result<Self> {
        agent::check(spec, &env.engine, env.events()).await?;
        let network = containers::network(env, spec, &host).await?;
        Box::pin(loopback_proxy::reach(env, spec, &mut host, &network)).await?;
        Ok(Self { env, spec, host, network })
    }

    /// Creates, fills and starts the container of a node, or the load balancer.
    pub async fn launch<C: Contents>(
        &self,
        name: &str,
        image: &str,
        contents: &C,
    ) -> Result<C::Filled> {
        Ok(self.create(name, image, contents).await?.start().await?.1)
    }

    /// Does what `launch` does, up to the start.
    pub async fn create<'c, C: Contents>(
        &self,
        name: &str,
        image: &str,
        contents: &'c C,
    ) -> Result<Unstarted<'c, C>> {
        let engine = self.env.engine_of(self.spec, name).await?;
        let at = Placement { host: &self.host, subnets: &self.network.subnets, run: &self.env.run };
        let mut draft = containers::named(self.spec, name, image, &at);
        contents.edit_container(&engine, &mut draft);
        Unstarted::create(&engine, draft, contents).await
    }
}

impl<'c, C: Contents> Unstarted<'c, C> {
    async fn create(engine: &Engine, draft: Draft, contents: &'c C) -> Result<Self> {
        let container = draft.with_ports(|address| Some(containers::free_port(address)));
        let id = match engine.create_container(&container).await {
            Err(error) if error::is::<NameInUse>(&error) => {
                return Err(error.hint("remove that container, or choose another --name"));
            }
            created => created?,
        };
        let node = Node::new(engine.clone(), id, container.name);
        let filled = Box::pin(contents.fill(&node)).await?;
        Ok(Self { draft, contents, node, filled })
    }

    /// If a port that was free has been taken, the container is made and filled anew.
    pub async fn start(mut self) -> Result<(Node, C::Filled)> {
        let engine = &self.node.engine().clone();
        let mut attempts = if self.draft.has_free_ports() { PORT_ATTEMPTS } else { 1 };
        loop {
            attempts -= 1;
            match engine.start(self.node.id()).await {
                Err(error) if attempts > 0 && error::is::<PortInUse>(&error) => {
                    engine.remove(self.node.id()).await?
                }
                started => return started.map(|()| (self.node, self.filled)),
            }
            self = Self::create(engine, self.draft, self.contents).await?;
        }
    }
}

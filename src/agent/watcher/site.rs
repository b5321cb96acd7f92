//! The watched cluster's containers, and who uses them.

use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use ipnet::IpNet;
use tokio::sync::Notify;

use super::namespace::Namespace;
use super::tap::Tap;
use crate::base::error::{Result, all_ok};
use crate::engine::{Container, Engine, State};
use crate::plan::sleep::clients::Insiders;
use crate::state::{Cluster, Group, labels};

pub struct Site {
    engine: Engine,
    pub cluster: Cluster,
    /// The running containers of published ports.
    pub forwarders: Vec<Container>,
    pub insiders: Insiders,
    taps: Vec<Tap>,
}

impl Site {
    /// Begins to tell `used` of connections to the cluster.
    pub async fn watch(engine: &Engine, cluster: Cluster, used: &Arc<Notify>) -> Result<Self> {
        let mut forwarders = engine.list_containers(labels::PORT, Some(&cluster.name)).await?;
        forwarders.retain(|forwarder| forwarder.pid.is_some());
        let spec = cluster.stored().await?;
        let containers: Vec<_> = cluster.containers().chain(&forwarders).collect();
        let addresses = containers.iter().flat_map(|one| one.addresses()).map(IpNet::from);
        let networking = spec.networking;
        let subnets = [networking.pod_subnets, networking.service_subnets, spec.service_addresses];
        let insiders = Insiders(addresses.chain(subnets.concat()).collect());
        let networks = containers.into_iter().filter_map(Namespace::of);
        let taps = networks.map(|network| Tap::new(&network, insiders.clone(), used.clone()));
        let taps = taps.collect::<Result<_>>()?;
        Ok(Self { engine: engine.clone(), cluster, forwarders, insiders, taps })
    }

    pub fn count_datagrams(&self, counts: bool) -> Result<()> {
        self.taps.iter().try_for_each(|tap| tap.count_datagrams(counts))
    }

    pub fn balancers(&self) -> impl Iterator<Item = &Container> {
        self.cluster.group(Group::LoadBalancer).map(|member| &member.container)
    }

    /// Returns the containers that run HAProxy, whose health checks would wake the nodes.
    pub fn proxies(&self) -> impl Iterator<Item = &Container> {
        self.balancers().chain(&self.forwarders)
    }

    pub async fn pause_proxies(&self) -> Result<()> {
        all_ok(join_all(self.proxies().map(|one| self.engine.pause(&one.id))).await)
    }

    /// Lets those of these containers that are paused run on.
    pub async fn unpause(&self, containers: impl Iterator<Item = &Container>) -> Result<()> {
        let one = async |container: &Container| match self.engine.unpause(&container.id).await {
            Err(error) => match self.engine.find(&container.id).await? {
                Some(Container { state: State::Paused, .. }) => Err(error),
                _ => Ok(()),
            },
            done => done,
        };
        all_ok(join_all(containers.map(one)).await)
    }

    /// Returns a container that is stopped or frozen. Such a cluster could not be woken whole.
    pub async fn absentee(&self) -> Result<Option<String>> {
        let now = try_join_all(self.cluster.containers().map(|one| self.engine.inspect(&one.id)));
        let absent = now.await?.into_iter().find(|one| one.state != State::Running);
        Ok(absent.map(|one| format!("{} is {}", one.name, one.state)))
    }

    /// Describes a client that is using the cluster right now.
    pub async fn client(&self) -> Result<Option<String>> {
        let nodes = self.cluster.nodes().map(|member| self.client_of(&member.container, true));
        let proxies = self.proxies().map(|container| self.client_of(container, false));
        Ok(try_join_all(nodes.chain(proxies)).await?.into_iter().flatten().next())
    }

    async fn client_of(&self, container: &Container, is_node: bool) -> Result<Option<String>> {
        let name = &container.name;
        let container = self.engine.inspect(&container.id).await?;
        let Some(network) = Namespace::of(&container) else { return Ok(None) };
        if self.engine.has_other_execs(&container).await? {
            return Ok(Some(format!("a command runs in {name}")));
        }
        let client = if is_node {
            // A connection that a node passes on to a pod has no socket in the node.
            let list = async |family| network.run(&["conntrack", "-L", "-f", family]).await;
            let listings = try_join_all(["ipv4", "ipv6"].map(list)).await?;
            self.insiders.client_in_conntrack(&listings.concat())
        } else {
            let open = ["state", "syn-recv", "state", "established", "state", "close-wait"];
            self.insiders
                .client_in_sockets(&network.run(&[&["ss", "-Htn"], &open[..]].concat()).await?)
        };
        Ok(client.map(|(source, port)| format!("{source} is connected to port {port} of {name}")))
    }
}

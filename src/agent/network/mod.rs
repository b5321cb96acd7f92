//! Pod networking on one node. All nodes share a link, so plain routes connect their pods.

mod cni;
mod masquerade;
mod node;
mod policy;
mod routes;

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use kube::Api;
use tokio::sync::Notify;

use super::api;
use super::backoff::Backoff;
use super::mirror::Mirror;
use crate::base::error::Result;
use crate::render::pod_routes::{self, Node};

#[derive(clap::Args, Debug)]
pub struct Options {
    /// The node that this agent runs on
    #[arg(long, env = "NODE_NAME")]
    node: String,
    /// The cluster's pod subnets
    #[arg(long, env = "POD_SUBNET", value_delimiter = ',', required = true)]
    pod_subnet: Vec<IpNet>,
    /// The API server as host:port, which works without kube-proxy
    #[arg(long, env = "CONTROL_PLANE_ENDPOINT")]
    endpoint: Option<String>,
    /// Act on nodes only once in this many seconds, as kindnet does; for tests
    #[arg(long, value_name = "SECONDS")]
    period: Option<u64>,
    /// Take any Node with this address for this node, as kindnet does; for tests
    #[arg(long, env = "HOST_IP")]
    address: Option<IpAddr>,
}

/// Each duty has a loop of its own, so that one that keeps failing holds up no other.
pub async fn run(options: Options) -> Result<()> {
    let client = api::connect(options.endpoint.as_deref())?;
    let nodes = Mirror::watch(Api::all(client.clone()), Node::view);
    let enforced = Notify::new();
    tokio::join!(
        keep_cni_config(&options, nodes.clone(), &enforced),
        keep_routes(&options, nodes.clone()),
        masquerade::install(&options.pod_subnet),
        policy::enforce(client, &options.node, nodes, &enforced),
    );
    Ok(())
}

async fn keep_cni_config(options: &Options, mut nodes: Mirror<Node>, enforced: &Notify) {
    // Without the configuration, a new node starts no pod that could run unfiltered.
    enforced.notified().await;
    let mut backoff = Backoff::default();
    loop {
        options.await_tick().await;
        let outcome = match options.own_ranges(&nodes.current().await) {
            [] => Ok(()),
            ranges => cni::write_config(ranges),
        };
        backoff.next_round(outcome, nodes.changed()).await;
    }
}

async fn keep_routes(options: &Options, mut nodes: Mirror<Node>) {
    let mut backoff = Backoff::default();
    loop {
        options.await_tick().await;
        let wanted = pod_routes::wanted(&nodes.current().await, &options.node);
        backoff.next_round(routes::converge(&wanted).await, nodes.changed()).await;
    }
}

impl Options {
    /// Returns this node's pod ranges or, with an `address`, those of another Node that has it.
    fn own_ranges<'a>(&self, nodes: &'a [Node]) -> &'a [IpNet] {
        let shares = |other: &&Node| {
            other.name != self.node
                && self.address.is_some_and(|own| other.addresses.contains(&own))
        };
        let mistaken = nodes.iter().find(shares).map(|other| &other.name);
        node::pod_ranges(nodes, mistaken.unwrap_or(&self.node))
    }

    /// Sleeps for a whole `period`, as if each change came just after a tick.
    async fn await_tick(&self) {
        if let Some(seconds) = self.period {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
        }
    }
}

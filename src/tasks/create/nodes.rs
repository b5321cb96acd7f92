//! The tasks that make nodes. A join uses them too.

use crate::addons::api_proxy;
use crate::base::error::Result;
use crate::config::{ApiProxy, ClusterSpec, Role};
use crate::health::ready;
use crate::pipeline::{Graph, Handle};
use crate::provision::credentials::Keys;
use crate::provision::kubeadm_node::Stage;
use crate::provision::new_nodes::{NewNodes, NodeTask};
use crate::provision::{containers, images, kubelet, launch, probe};

pub const PREPARING: &str = "Preparing nodes";
pub const JOINING: &str = "Joining nodes";

/// The tasks that come before any container.
#[derive(Clone, Copy)]
pub struct Groundwork {
    pub images: Handle,
    pub network: Handle,
    pub keys: Handle,
    /// The milestone after which containers are made.
    pub done: Handle,
}

pub fn groundwork<'a>(graph: &mut Graph<'a, NewNodes<'a>>) -> Groundwork {
    let images = graph.add(images::task().run(ensure_images));
    let network =
        graph.add(NodeTask::new("network", "Ensuring the network").hidden().run(ensure_network));
    let keys = graph.add(NodeTask::new("keys", "Generating keys").hidden().run(generate_keys));
    let done = graph.add(NodeTask::milestone("groundwork").after([images, network]));
    Groundwork { images, network, keys, done }
}

async fn ensure_images(new: &NewNodes<'_>, _: &str) -> Result<()> {
    new.ensure_images().await
}

async fn ensure_network(new: &NewNodes<'_>, _: &str) -> Result<()> {
    tokio::try_join!(new.open_site(), containers::ensure_shared_volume(new.env, &new.host))
        .map(drop)
}

async fn generate_keys(new: &NewNodes<'_>, _: &str) -> Result<()> {
    Keys::generate().await.map(|keys| new.keys.put(keys))
}

pub fn containers<'a>() -> NodeTask<'a> {
    NodeTask::new("container", "Starting containers")
        .part_of(PREPARING)
        .within(3600)
        .run(NewNodes::launch)
}

pub fn boot<'a>() -> NodeTask<'a> {
    launch::boot_task().part_of(PREPARING).run(NewNodes::boot)
}

pub fn configure<'a>() -> NodeTask<'a> {
    NodeTask::new("configure", "Writing configuration").part_of(PREPARING).run(NewNodes::configure)
}

/// Returns `None` unless nodes reach the API through proxies of their own.
pub fn load_api_proxy<'a>(spec: &ClusterSpec) -> Option<NodeTask<'a>> {
    let load =
        async |new: &NewNodes<'_>, _: &str| api_proxy::load(new.env, new.spec, &new.all()?).await;
    (spec.networking.api_proxy == ApiProxy::PerNode).then(|| api_proxy::task().hidden().run(load))
}

pub fn api<'a>() -> NodeTask<'a> {
    ready::api_task().run(async |new: &NewNodes<'_>, name| await_api(new, name, Stage::Ready).await)
}

/// Waits for a control plane's API server, unless that or a new member of etcd keeps crashing.
pub async fn await_api(new: &NewNodes<'_>, name: &str, stage: Stage) -> Result<()> {
    let machine = new.machines.get(name)?;
    let mut nodes = vec![&machine.node];
    for member in new.spec.with_role(Role::Etcd).filter(|one| new.names.contains(&&*one.name)) {
        nodes.push(&new.machines.get(&member.name)?.node);
    }
    let is_first = new.existing.is_none() && name == new.first_name()?;
    probe::unless_crashing(&nodes, new.crash_scope, machine.await_api(stage, is_first)).await
}

/// Waits for kubelets to register.
pub fn join<'a>() -> NodeTask<'a> {
    let task = NodeTask::new("join", JOINING).waits().unbounded();
    task.run(async |new, name| kubelet::await_node(new.machines.get(name)?, new.api().await?).await)
}

/// Gives new Nodes their labels, and their pod ranges if the host has those.
pub fn mark<'a>() -> NodeTask<'a> {
    NodeTask::new("mark", "Marking nodes").part_of(JOINING).waits().run(async |new, name| {
        let machine = new.machines.get(name)?;
        kubelet::mark(new.spec, machine, new.api().await?, new.ranges_of(name)).await
    })
}

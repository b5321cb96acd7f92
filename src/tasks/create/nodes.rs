//! The tasks that make nodes. A join uses them too.

use crate::base::error::Result;
use crate::pipeline::{Graph, Handle};
use crate::provision::credentials::Keys;
use crate::provision::new_nodes::{NewNodes, NodeTask};
use crate::provision::{containers, images, launch};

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

/// Describes the wait for kubelets to register. Its body depends on which API server is to be asked.
pub fn join<'a>() -> NodeTask<'a> {
    NodeTask::new("join", JOINING).waits().unbounded()
}

/// Describes the task that gives new Nodes their labels, and their pod ranges if the host has those.
pub fn mark<'a>() -> NodeTask<'a> {
    NodeTask::new("mark", "Marking nodes").part_of(JOINING).waits()
}

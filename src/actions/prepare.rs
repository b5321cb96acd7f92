//! What must be on the engine before any container: images and the network.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::FutureExt;

use super::host::NETWORK_VARIABLE;
use super::{Context, Task};
use crate::config::IpFamily;
use crate::deadline;
use crate::engine::Container;
use crate::error::{Hint, Result, eyre};
use crate::image;
use crate::state::{Cluster, Lock, Member};

pub const IMAGES: &str = "images";
pub const NETWORK: &str = "network";
pub const LOCK: &str = "lock";

pub fn tasks() -> Vec<Task> {
    vec![
        Task::once(IMAGES, "Ensuring images", |cx| images(cx).boxed())
            .deadline(deadline::secs(3600)),
        Task::once(NETWORK, "Ensuring the network", |cx| network(cx).boxed()),
    ]
}

/// For a new cluster. The lock is a container, so it has to wait for an image.
pub fn lock() -> Vec<Task> {
    vec![Task::once(LOCK, "Claiming the name", |cx| claim(cx).boxed()).after(&[IMAGES])]
}

async fn claim(cx: &Context) -> Result<()> {
    let (name, first) = (cx.spec.name.as_str(), cx.member(cx.first_control_plane()?)?);
    *cx.lock.lock().await = Some(Lock::acquire(&cx.engine, name, first.image.get()?).await?);
    Cluster::ensure_absent(&cx.engine, name).await
}

pub(super) fn progress(cx: &Context, task: &'static str) -> image::Progress {
    let events = cx.events.clone();
    Arc::new(move |report| match report {
        image::Report::Notice(text) => events.notice(text),
        image::Report::Status(text) => events.status(task, text),
    })
}

/// Shows notices only from verbosity 1 on.
pub(super) fn quiet_progress(cx: &Context, task: &'static str) -> image::Progress {
    let events = cx.events.clone();
    Arc::new(move |report| match report {
        image::Report::Notice(text) => events.detail(1, text),
        image::Report::Status(text) => events.status(task, text),
    })
}

/// The image of an existing container, whatever its name stands for by now.
pub(super) async fn same_image(cx: &Context, container: &Container) -> Result<String> {
    let named = cx.engine.inspect_image(&container.image).await?;
    let same = named.is_some_and(|image| image.id == container.image_id);
    Ok(if same { &container.image } else { &container.image_id }.clone())
}

async fn images(cx: &Context) -> Result<()> {
    let progress = progress(cx, IMAGES);
    let nodes: Vec<_> = cx.spec.nodes.iter().filter(|node| cx.is_target(&node.name)).collect();
    let wanted: BTreeSet<_> = nodes.iter().map(|node| &node.image).collect();
    for name in wanted {
        let uses_it =
            |member: &&Member| cx.spec.node(member.name()).is_some_and(|n| n.image == *name);
        let image = match cx.existing.iter().find(uses_it) {
            Some(sibling) => same_image(cx, &sibling.container).await?,
            None => {
                image::ensure_node(&cx.engine, name.as_deref(), &cx.spec.extras, &progress).await?
            }
        };
        for node in nodes.iter().filter(|node| node.image == *name) {
            cx.member(&node.name)?.image.fill(image.clone());
        }
    }
    if cx.is_target(&cx.spec.load_balancer_name()) {
        let image = image::ensure_haproxy(&cx.engine, &cx.spec.extras, &progress).await?;
        cx.member(&cx.spec.load_balancer_name())?.image.fill(image);
    }
    Ok(())
}

pub(super) async fn network(cx: &Context) -> Result<()> {
    let network = cx.network.fill(cx.engine.ensure_network(&cx.host.network).await?);
    let name = &network.name;
    if cx.spec.networking.ip_family != IpFamily::Ipv4 && !network.ipv6 {
        return Err(eyre!("the cluster needs IPv6, and the network {name:?} has none").hint(
            format!(
                "enable IPv6 on the engine's host and remove that network, or name another in \
             {NETWORK_VARIABLE}"
            ),
        ));
    }
    let networking = &cx.spec.networking;
    for subnet in networking.pod_subnets.iter().chain(&networking.service_subnets) {
        let overlaps = |own: &&ipnet::IpNet| own.contains(subnet) || subnet.contains(*own);
        if let Some(own) = network.subnets.iter().find(overlaps) {
            cx.events.warn(format!(
                "the cluster's subnet {subnet} overlaps {own} of the network {name:?}; if nodes \
                 cannot reach each other, change networking.podSubnet or serviceSubnet"
            ));
        }
    }
    Ok(())
}

//! What must be on the engine before any container: images and the network.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::FutureExt;

use super::host::NETWORK_VARIABLE;
use super::{Context, Task};
use crate::config::IpFamily;
use crate::deadline;
use crate::error::{Hint, Result, eyre};
use crate::image;

pub const IMAGES: &str = "images";
pub const NETWORK: &str = "network";

pub fn tasks() -> Vec<Task> {
    vec![
        Task::once(IMAGES, "Ensuring images", |cx| images(cx).boxed())
            .deadline(deadline::secs(3600)),
        Task::once(NETWORK, "Ensuring the network", |cx| network(cx).boxed()),
    ]
}

async fn images(cx: &Context) -> Result<()> {
    let events = cx.events.clone();
    let progress: image::Progress = Arc::new(move |report| match report {
        image::Report::Notice(text) => events.notice(text),
        image::Report::Status(text) => events.status(IMAGES, text),
    });
    let wanted: BTreeSet<_> = cx.spec.nodes.iter().map(|node| &node.image).collect();
    for name in wanted {
        let image = image::ensure_node(&cx.engine, name.as_deref(), &progress).await?;
        for node in cx.spec.nodes.iter().filter(|node| node.image == *name) {
            cx.member(&node.name)?.image.fill(image.clone());
        }
    }
    if cx.spec.has_load_balancer() {
        let image = image::ensure_haproxy(&cx.engine, &progress).await?;
        cx.member(&cx.spec.load_balancer_name())?.image.fill(image);
    }
    Ok(())
}

async fn network(cx: &Context) -> Result<()> {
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

//! Keeping the kernel's routes to the pods of other nodes.

use std::net::IpAddr;

use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteProtocol};
use rtnetlink::{Handle, RouteMessageBuilder};

use crate::error::{Result, WrapErr, combine};
use crate::render::pod_routes::{self, Routes};

const PROTOCOL: RouteProtocol = RouteProtocol::Other(pod_routes::PROTOCOL);

/// The kernel's main routing table.
pub struct Table(Handle);

impl Table {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) =
            rtnetlink::new_connection().wrap_err("cannot open a netlink socket")?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    /// Goes on past a refused route: one node's bad address must not cut off the others.
    pub async fn converge(&self, wanted: &Routes) -> Result<()> {
        let present = self.ours().await.wrap_err("cannot list routes")?;
        let mut errors = Vec::new();
        for (range, gateway) in present.iter().filter(|(range, _)| !wanted.contains_key(range)) {
            let removed = self.0.route().del(message(*range, *gateway)?).execute().await;
            match removed.wrap_err_with(|| format!("cannot remove the route to {range}")) {
                Ok(()) => eprintln!("removed the route to {range}"),
                Err(error) => errors.push(error),
            }
        }
        for (range, gateway) in wanted.iter().filter(|(range, via)| present.get(range) != Some(via))
        {
            let added = self.0.route().add(message(*range, *gateway)?).replace().execute().await;
            match added.wrap_err_with(|| format!("cannot route {range} via {gateway}")) {
                Ok(()) => eprintln!("routed {range} via {gateway}"),
                Err(error) => errors.push(error),
            }
        }
        combine(errors)
    }

    async fn ours(&self) -> Result<Routes> {
        // A request that names no family lists them all.
        let all = self.0.route().get(RouteMessageBuilder::<IpAddr>::new().build()).execute();
        let all: Vec<_> = all.try_collect().await?;
        Ok(all.iter().filter(|route| route.header.protocol == PROTOCOL).filter_map(parse).collect())
    }
}

fn message(range: IpNet, gateway: IpAddr) -> Result<RouteMessage> {
    let route = RouteMessageBuilder::<IpAddr>::new().protocol(PROTOCOL);
    Ok(route.destination_prefix(range.addr(), range.prefix_len())?.gateway(gateway)?.build())
}

fn parse(route: &RouteMessage) -> Option<(IpNet, IpAddr)> {
    let ip = |address: &RouteAddress| match *address {
        RouteAddress::Inet(ip) => Some(IpAddr::V4(ip)),
        RouteAddress::Inet6(ip) => Some(IpAddr::V6(ip)),
        _ => None,
    };
    let (mut destination, mut gateway) = (None, None);
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address),
            RouteAttribute::Gateway(address) => gateway = ip(address),
            _ => {}
        }
    }
    Some((IpNet::new(destination?, route.header.destination_prefix_length).ok()?, gateway?))
}

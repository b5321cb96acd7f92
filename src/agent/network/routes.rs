//! Routes to the pods of other nodes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteProtocol};
use rtnetlink::{Handle, RouteMessageBuilder};

use super::node::Node;
use crate::error::{Result, WrapErr, combine};

/// An unassigned number that marks our routes, so that no other route is ever removed.
const PROTOCOL: RouteProtocol = RouteProtocol::Other(107);

/// The gateway for each destination.
pub type Routes = BTreeMap<IpNet, IpAddr>;

pub fn wanted(nodes: &[Node], own_name: &str) -> Routes {
    let others = nodes.iter().filter(|node| node.name != own_name);
    let routes = others.flat_map(|node| {
        node.pod_ranges.iter().filter_map(|range| {
            let gateway = node.addresses.iter().find(|ip| ip.is_ipv4() == range.addr().is_ipv4());
            Some((range.trunc(), *gateway?))
        })
    });
    routes.collect()
}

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

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, addresses: &[&str], ranges: &[&str]) -> Node {
        Node {
            name: name.into(),
            addresses: addresses.iter().map(|text| text.parse().unwrap()).collect(),
            pod_ranges: ranges.iter().map(|text| text.parse().unwrap()).collect(),
        }
    }

    #[test]
    fn other_nodes_are_reached_through_their_address_of_the_same_family() {
        let nodes = [
            node("own", &["172.18.0.2"], &["10.244.0.0/24"]),
            node("dual", &["fc00::3", "172.18.0.3"], &["10.244.1.0/24", "fd00:1::/64"]),
            node("no-ipv6", &["172.18.0.4"], &["10.244.2.0/24", "fd00:2::/64"]),
            node("no-range", &["172.18.0.5"], &[]),
        ];
        assert_eq!(
            format!("{:?}", wanted(&nodes, "own")),
            "{10.244.1.0/24: 172.18.0.3, 10.244.2.0/24: 172.18.0.4, fd00:1::/64: fc00::3}"
        );
    }
}

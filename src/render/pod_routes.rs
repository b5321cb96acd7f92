//! Routes to the pods of other nodes. All nodes share a link, so each is the gateway to its own.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;

/// An unassigned number that marks our routes, so that no other route is ever removed.
pub const PROTOCOL: u8 = 107;

/// What pod networking needs to know of a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub pod_ranges: Vec<IpNet>,
}

impl Node {
    pub fn view(node: core::Node) -> Option<Self> {
        let name = node.name_any();
        let addresses = node.status.and_then(|status| status.addresses).unwrap_or_default();
        let internal = addresses.iter().filter(|address| address.type_ == "InternalIP");
        let ranges = node.spec.and_then(|spec| spec.pod_cidrs).unwrap_or_default();
        Some(Self {
            name,
            addresses: internal.filter_map(|address| address.address.parse().ok()).collect(),
            pod_ranges: ranges.iter().filter_map(|range| range.parse().ok()).collect(),
        })
    }
}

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

/// Returns the input of `ip -batch`.
pub fn commands(routes: &Routes) -> String {
    super::lines(
        routes.iter().map(|(range, gateway)| {
            format!("route replace {range} via {gateway} proto {PROTOCOL}")
        }),
    )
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

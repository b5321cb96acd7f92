//! What pod networking needs to know of a node.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;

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

/// Empty until the controller manager has given the node its share of the pod subnets.
pub fn pod_ranges<'a>(nodes: &'a [Node], name: &str) -> &'a [IpNet] {
    nodes.iter().find(|node| node.name == name).map_or(&[], |node| &node.pod_ranges)
}

//! A node's own share of the pod subnets.

use ipnet::IpNet;

pub use crate::render::pod_routes::Node;

/// Empty until the controller manager has given the node its share of the pod subnets.
pub fn pod_ranges<'a>(nodes: &'a [Node], name: &str) -> &'a [IpNet] {
    nodes.iter().find(|node| node.name == name).map_or(&[], |node| &node.pod_ranges)
}

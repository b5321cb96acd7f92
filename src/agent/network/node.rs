//! A node's own share of the pod subnets.

use ipnet::IpNet;

pub use crate::render::pod_routes::Node;

/// Returns a node's pod ranges, which are empty until the controller manager assigns them.
pub fn pod_ranges<'a>(nodes: &'a [Node], name: &str) -> &'a [IpNet] {
    nodes.iter().find(|node| node.name == name).map_or(&[], |node| &node.pod_ranges)
}

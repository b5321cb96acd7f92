//! Giving the nodes of a new cluster their share of the pod subnets before any controller runs.
//!
//! A node that has its CNI configuration registers as Ready. So CoreDNS starts beside the network
//! add-on instead of after it, and no kubelet spends its time polling a runtime that is not ready.

use std::collections::BTreeMap;

use ipnet::IpNet;

/// The pod ranges by container name. The map is empty if the controller manager assigns them.
pub type Ranges = BTreeMap<String, Vec<IpNet>>;

/// Gives each node a range of each subnet. Returns `None` unless there are enough for all.
pub fn divide(subnets: &[IpNet], names: &[&str]) -> Option<Ranges> {
    let mut ranges = Ranges::new();
    for subnet in subnets {
        let mut parts =
            subnet.trunc().subnets(if subnet.addr().is_ipv4() { 24 } else { 64 }).ok()?;
        for name in names {
            ranges.entry((*name).to_owned()).or_default().push(parts.next()?);
        }
    }
    Some(ranges)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nets(text: &str) -> Vec<IpNet> {
        text.split(',').map(|net| net.parse().unwrap()).collect()
    }

    #[test]
    fn every_node_gets_a_range_of_each_family_or_none_does() {
        let ranges = divide(&nets("fd00:10:244::/56,10.244.0.0/23"), &["a", "b"]).unwrap();
        assert_eq!(ranges["b"], nets("fd00:10:244:1::/64,10.244.1.0/24"));
        assert_eq!(divide(&nets("10.244.0.0/23"), &["a", "b", "c"]), None);
        assert_eq!(divide(&nets("10.244.0.0/25"), &["a"]), None);
    }
}

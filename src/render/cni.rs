//! The CNI configuration of the default pod network, whose appearance makes a node Ready.

use ipnet::IpNet;
use serde_json::{Value, json};

/// kindnet keeps its configuration under the same name, so either add-on takes over what it finds.
pub const PATH: &str = "/etc/cni/net.d/10-kindnet.conflist";

pub fn text(ranges: &[IpNet], mtu: Option<u32>) -> String {
    format!("{:#}\n", config(ranges, mtu))
}

fn config(ranges: &[IpNet], mtu: Option<u32>) -> Value {
    let default_route = |range: &IpNet| match range {
        IpNet::V4(_) => json!({ "dst": "0.0.0.0/0" }),
        IpNet::V6(_) => json!({ "dst": "::/0" }),
    };
    json!({
        "cniVersion": "0.3.1",
        "name": "kindnet",
        "plugins": [
            {
                "type": "ptp",
                "ipMasq": false,
                "mtu": mtu.unwrap_or(1500),
                "ipam": {
                    "type": "host-local",
                    // On a tmpfs, so that leases end with the pods when the node stops.
                    "dataDir": "/run/cni-ipam-state",
                    "ranges": Value::from_iter(ranges.iter().map(|net| json!([{ "subnet": net }]))),
                    "routes": Value::from_iter(ranges.iter().map(default_route)),
                },
            },
            { "type": "portmap", "capabilities": { "portMappings": true } },
        ],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_gets_a_range_and_a_default_route() {
        let ranges = ["fd00:10:244:1::/64".parse().unwrap(), "10.244.1.0/24".parse().unwrap()];
        let ptp = &config(&ranges, Some(1400))["plugins"][0];
        assert_eq!(ptp["mtu"], 1400);
        assert_eq!(
            ptp["ipam"]["ranges"],
            json!([[{ "subnet": "fd00:10:244:1::/64" }], [{ "subnet": "10.244.1.0/24" }]])
        );
        assert_eq!(ptp["ipam"]["routes"], json!([{ "dst": "::/0" }, { "dst": "0.0.0.0/0" }]));
    }
}

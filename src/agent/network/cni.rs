//! The CNI configuration, whose appearance makes the node Ready.

use std::fs;

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::error::{Result, WrapErr};

const PATH: &str = "/etc/cni/net.d/10-kindnet.conflist";
/// The runtime ignores files with this extension.
const DRAFT: &str = "/etc/cni/net.d/10-kindnet.draft";

pub fn write_config(ranges: &[IpNet]) -> Result<()> {
    let text = format!("{:#}\n", config(ranges, node_mtu()));
    if fs::read_to_string(PATH).is_ok_and(|old| old == text) {
        return Ok(());
    }
    fs::write(DRAFT, text)
        .and_then(|()| fs::rename(DRAFT, PATH))
        .wrap_err_with(|| format!("cannot write {PATH}"))?;
    eprintln!("wrote {PATH} for {ranges:?}");
    Ok(())
}

fn node_mtu() -> Option<u32> {
    fs::read_to_string("/sys/class/net/eth0/mtu").ok()?.trim().parse().ok()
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

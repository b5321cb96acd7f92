//! Keeping the kernel's routes to the pods of other nodes.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use crate::agent::program;
use crate::base::error::{Result, WrapErr};
use crate::render::pod_routes::{self, PROTOCOL, Routes};

pub async fn converge(wanted: &Routes) -> Result<()> {
    let mut present = Routes::new();
    for family in ["-4", "-6"] {
        let args = [family, "-json", "route", "show", "protocol", &PROTOCOL.to_string()];
        present
            .extend(parse(&program::run("ip", &args, "").await?).wrap_err("cannot list routes")?);
    }
    let commands = changes(&present, wanted);
    if commands.is_empty() {
        return Ok(());
    }
    eprint!("{commands}");
    // It goes on past a refused route: one node's bad address must not cut off the others.
    program::run("ip", &["-force", "-batch", "-"], &commands).await.map(drop)
}

fn parse(listing: &str) -> Result<Routes> {
    let route = |route: &Value| {
        // A range of one address is printed without its length.
        let range = route["dst"].as_str()?;
        let range = range.parse().or_else(|_| range.parse::<IpAddr>().map(IpNet::from)).ok()?;
        Some((range, route["gateway"].as_str()?.parse().ok()?))
    };
    Ok(serde_json::from_str::<Vec<Value>>(listing)?.iter().filter_map(route).collect())
}

/// Returns the input of `ip -batch`.
fn changes(present: &Routes, wanted: &Routes) -> String {
    let stale = present.keys().filter(|range| !wanted.contains_key(range));
    let removals: String =
        stale.map(|range| format!("route delete {range} proto {PROTOCOL}\n")).collect();
    let mut missing = wanted.clone();
    missing.retain(|range, gateway| present.get(range) != Some(gateway));
    removals + &pod_routes::commands(&missing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_routes_that_differ_are_changed() {
        let listing = r#"[{"dst": "10.244.1.0/24", "gateway": "172.18.0.3", "dev": "eth0"},
            {"dst": "10.244.2.0/24", "gateway": "172.18.0.4"}, {"dst": "fd00::1", "gateway": "fc00::5"}]"#;
        let wanted = [("10.244.1.0/24", "172.18.0.3"), ("10.244.2.0/24", "172.18.0.9")];
        let wanted =
            wanted.map(|(range, via)| (range.parse().unwrap(), via.parse().unwrap())).into();
        assert_eq!(
            changes(&parse(listing).unwrap(), &wanted),
            "route delete fd00::1/128 proto 107\nroute replace 10.244.2.0/24 via 172.18.0.9 proto 107\n"
        );
        assert_eq!(changes(&wanted, &wanted), "");
    }
}

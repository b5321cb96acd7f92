//! Keeping the node's CNI configuration.

use std::fs;

use ipnet::IpNet;

use crate::base::error::{Result, WrapErr};
use crate::render::cni::{self, PATH};

/// The runtime ignores files with this extension.
const DRAFT: &str = "/etc/cni/net.d/10-kindnet.draft";

pub fn write_config(ranges: &[IpNet]) -> Result<()> {
    let text = cni::text(ranges, node_mtu());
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

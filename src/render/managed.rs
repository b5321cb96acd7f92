//! The files that follow from a spec: the user's own, and those for registries, proxies and the like.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::paths::{LOCALHOST_ZONE, SERVICE_ADDRESSES, TRUSTED_CAS};
use super::{FileSet, haproxy, lines, optional, registries, zones};
use crate::base::error::{Hint, Result, eyre};
use crate::config::{ClusterSpec, NodeSpec, Role};

const CLOUD_CONFIG: &str = "/etc/kubernetes/cloud-config";
const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

pub fn files(spec: &ClusterSpec, node: &NodeSpec) -> Result<FileSet> {
    let extras = &spec.extras;
    let mut wanted = registries::files(extras)?;
    wanted.extend(haproxy::api_proxy_files(spec, node)?);
    if extras.metrics && node.role == Role::ControlPlane {
        wanted.extend(optional::metrics_files());
    }
    if extras.ingress.is_some() {
        wanted.insert(LOCALHOST_ZONE.into(), (0o644, zones::localhost(spec, node).into()));
    }
    if let Some(addresses) = service_addresses(spec) {
        wanted.insert(SERVICE_ADDRESSES.into(), (0o644, addresses.into()));
    }
    if let Some(config) =
        extras.cloud_provider.as_ref().and_then(|provider| provider.config.as_ref())
    {
        wanted.insert(CLOUD_CONFIG.into(), (0o600, config.bytes.clone()));
    }
    if !extras.trusted_cas.is_empty() {
        let bundle: String =
            extras.trusted_cas.iter().map(|ca| format!("{}\n", ca.text().trim())).collect();
        wanted.insert(TRUSTED_CAS.into(), (0o644, bundle.into()));
    }
    for file in extras.files.iter().filter(|file| file.node_selector.selects(node)) {
        if wanted.insert(file.path.clone(), (file.mode, file.content.bytes.clone())).is_some() {
            return Err(eyre!(
                "`files` has {}, which another field of the config writes too",
                file.path
            )
            .hint("keep only one of the two"));
        }
    }
    let bundle = (!extras.trusted_cas.is_empty()).then_some(BUNDLE);
    if let Some(path) =
        wanted.keys().map(String::as_str).chain(bundle).find(|path| node.is_mounted(path))
    {
        return Err(eyre!(
            "the config writes {path}, which {} has mounted from the host",
            node.name
        )
        .hint("drop that mount, or put the file in the mounted directory yourself"));
    }
    Ok(wanted)
}

/// Refuses files that would get in each other's way.
pub fn check(spec: &ClusterSpec) -> Result<()> {
    spec.nodes.iter().try_for_each(|node| files(spec, node).map(drop))
}

fn service_addresses(spec: &ClusterSpec) -> Option<String> {
    let addresses = spec.service_addresses.iter().flat_map(|block| {
        (0..1 << (block.max_prefix_len() - block.prefix_len())).map(|n| offset(block.network(), n))
    });
    Some(lines(addresses)).filter(|text| !text.is_empty())
}

pub fn offset(base: IpAddr, by: u16) -> IpAddr {
    match base {
        IpAddr::V4(base) => Ipv4Addr::from_bits(base.to_bits() + u32::from(by)).into(),
        IpAddr::V6(base) => Ipv6Addr::from_bits(base.to_bits() + u128::from(by)).into(),
    }
}

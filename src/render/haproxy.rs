//! haproxy's configs: for the load balancer, a node's own API proxy, a published port, the way to the
//! user's proxy, and `doctor`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use askama::Template;
use ipnet::IpNet;

use super::FileSet;
use super::closed_api::ClosedApi;
use super::kubeadm::API_PORT;
use super::paths::{API_PROXY_CONFIG, API_PROXY_DIRECTORY, MANIFESTS};
use crate::base::deadline;
use crate::base::error::Result;
use crate::config::{ApiProxy, ClusterSpec, IpFamily, NodeSpec, Role};

/// The port of haproxy's statistics, which only the nodes' network can reach.
pub const STATS_PORT: u16 = 8404;
/// The name under which nodes know whichever haproxy image the engine has.
pub const API_PROXY_IMAGE: &str = "kindrs.local/api-proxy:local";

#[derive(Template)]
#[template(path = "haproxy.cfg", escape = "none")]
struct Balancer<'a> {
    control_planes: Vec<&'a str>,
    /// Whether this is one node's own proxy.
    local: bool,
    closed: Option<&'a ClosedApi>,
    spans_engines: bool,
    ipv6: bool,
    prefer: &'static str,
    api_port: u16,
    stats_port: u16,
    check_timeout_secs: u64,
}

#[derive(Template)]
#[template(path = "port.cfg", escape = "none")]
struct Port<'a> {
    nodes: Vec<&'a str>,
    port: u16,
    ipv6: bool,
    prefer: &'static str,
}

#[derive(Template)]
#[template(path = "overlay-check.cfg", escape = "none")]
struct OverlayCheck<'a> {
    peers: &'a [String],
}

#[derive(Template)]
#[template(path = "proxy-relay.cfg", escape = "none")]
struct ProxyRelay<'a> {
    routes: &'a BTreeMap<SocketAddr, SocketAddr>,
    subnets: &'a [IpNet],
}

#[derive(Template)]
#[template(path = "api-proxy.yml", escape = "none")]
struct ApiProxyPod;

/// Returns whether haproxy listens on IPv6 too, and the family in which it prefers to resolve names.
fn families(spec: &ClusterSpec) -> (bool, &'static str) {
    let family = spec.networking.ip_family;
    (family != IpFamily::Ipv4, if family == IpFamily::Ipv6 { "ipv6" } else { "ipv4" })
}

pub fn balancer(spec: &ClusterSpec, closed: Option<&ClosedApi>) -> Result<String> {
    balancer_config(spec, false, closed)
}

fn balancer_config(spec: &ClusterSpec, local: bool, closed: Option<&ClosedApi>) -> Result<String> {
    let (ipv6, prefer) = families(spec);
    let config = Balancer {
        control_planes: spec.control_planes().map(|node| node.name.as_str()).collect(),
        local,
        closed,
        spans_engines: spec.spans_engines(),
        ipv6,
        prefer,
        api_port: API_PORT,
        stats_port: STATS_PORT,
        check_timeout_secs: deadline::secs(5).as_secs(),
    };
    Ok(config.render()?)
}

/// Forwards to this port of every node that has one of these roles.
pub fn port(spec: &ClusterSpec, roles: &[Role], port: u16) -> Result<String> {
    let (ipv6, prefer) = families(spec);
    let nodes = spec.nodes.iter().filter(|node| roles.contains(&node.role));
    Ok(Port { nodes: nodes.map(|node| node.name.as_str()).collect(), port, ipv6, prefer }
        .render()?)
}

/// Forwards from each key to its value, for callers in these subnets.
pub fn proxy_relay(routes: &BTreeMap<SocketAddr, SocketAddr>, subnets: &[IpNet]) -> Result<String> {
    Ok(ProxyRelay { routes, subnets }.render()?)
}

/// Answers its peers, and logs `peers/NAME succeeded` for each that answers it.
pub fn overlay_check(peers: &[String]) -> Result<String> {
    Ok(OverlayCheck { peers }.render()?)
}

/// Returns whether a node runs its own API proxy. Control planes have an API server instead.
pub fn has_api_proxy(spec: &ClusterSpec, node: &NodeSpec) -> bool {
    spec.networking.api_proxy == ApiProxy::PerNode && node.role != Role::ControlPlane
}

pub(super) fn api_proxy_files(spec: &ClusterSpec, node: &NodeSpec) -> Result<FileSet> {
    if !has_api_proxy(spec, node) {
        return Ok(FileSet::new());
    }
    Ok(FileSet::from([
        (API_PROXY_CONFIG.into(), (0o644, balancer_config(spec, true, None)?.into())),
        (format!("{MANIFESTS}/api-proxy.yaml"), (0o600, ApiProxyPod.render()?.into())),
    ]))
}

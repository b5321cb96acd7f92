//! A cluster's network settings and its published ports.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::format::is_default;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PortMapping {
    pub container_port: u16,
    pub host_port: HostPort,
    pub listen_address: IpAddr,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HostPort {
    /// Port 0 in a config: a free port, chosen once and kept across restarts.
    Free,
    /// Port -1 in a config: the engine chooses again at every start.
    Ephemeral,
    Fixed(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Networking {
    pub ip_family: IpFamily,
    pub api_server_address: IpAddr,
    pub api_server_port: HostPort,
    pub pod_subnets: Vec<IpNet>,
    /// The first subnet sets the primary address family.
    pub service_subnets: Vec<IpNet>,
    pub disable_default_cni: bool,
    pub kube_proxy_mode: KubeProxyMode,
    /// `None` inherits the host's search domains; an empty list clears them.
    pub dns_search: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_proxy: ApiProxy,
    /// Whether Services of type LoadBalancer get addresses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub load_balancer: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub encrypt_overlay: bool,
}

/// How nodes reach the API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ApiProxy {
    /// Nodes go through the load balancer, or straight to the only control plane.
    #[default]
    Shared,
    PerNode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IpFamily {
    Ipv4,
    Ipv6,
    Dual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KubeProxyMode {
    Iptables,
    Ipvs,
    Nftables,
    None,
}

impl IpFamily {
    pub(crate) fn loopback(self) -> IpAddr {
        match self {
            Self::Ipv6 => Ipv6Addr::LOCALHOST.into(),
            _ => Ipv4Addr::LOCALHOST.into(),
        }
    }
}

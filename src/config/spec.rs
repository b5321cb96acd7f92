//! A validated cluster with every default filled in. It is also the form stored inside nodes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::devices::Device;
use super::engines::EngineSpec;
use super::extras::{Extras, Resources, Taint};
use super::provenance::Provenance;
use crate::base::error::{Result, eyre};
use crate::base::secrets;

/// A name that is safe in host names, labels, URLs and config files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterName(String);

impl ClusterName {
    /// Checks the characters. How long a name may be depends on the cluster's nodes.
    pub fn new(name: &str) -> Result<Self> {
        super::names::check_cluster_name(name).map_err(|complaint| eyre!(complaint))?;
        Ok(Self(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for ClusterName {
    fn default() -> Self {
        Self("kind".to_owned())
    }
}

impl std::fmt::Display for ClusterName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    pub name: ClusterName,
    pub nodes: Vec<NodeSpec>,
    pub networking: Networking,
    pub feature_gates: BTreeMap<String, bool>,
    pub runtime_config: BTreeMap<String, String>,
    pub kubeadm_patches: KubeadmPatches,
    pub containerd_patches: ContainerdPatches,
    #[serde(flatten)]
    pub extras: Extras,
    /// Once nodes reach the API through a load balancer, it stays, even for one control plane.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_load_balancer: bool,
    /// The first control plane, after it was removed. Its patches shaped the whole cluster.
    #[serde(rename = "founder", default, skip_serializing_if = "is_default")]
    pub original_control_plane: Option<NodeSpec>,
    /// The blocks of the nodes' network that were chosen for `networking.load_balancer`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_addresses: Vec<IpNet>,
    /// Empty for a cluster on one engine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub engines: Vec<EngineSpec>,
    /// None in a cluster whose kindrs kept no such record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provenance: Option<Provenance>,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl ClusterSpec {
    pub fn control_planes(&self) -> impl Iterator<Item = &NodeSpec> {
        self.nodes.iter().filter(|node| node.role == Role::ControlPlane)
    }

    /// The role whose nodes hold etcd's members.
    pub fn etcd_role(&self) -> Role {
        if self.nodes.iter().any(|node| node.role == Role::Etcd) {
            Role::Etcd
        } else {
            Role::ControlPlane
        }
    }

    pub fn node(&self, name: &str) -> Option<&NodeSpec> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// Like `node`, for one that has to be there.
    pub fn get(&self, name: &str) -> Result<&NodeSpec> {
        self.node(name).ok_or_else(|| eyre!("{name} is not in the cluster's spec"))
    }

    /// The load balancer's container name, whether or not the cluster has one.
    pub fn load_balancer_name(&self) -> String {
        format!("{}-external-load-balancer", self.name)
    }

    pub fn has_load_balancer(&self) -> bool {
        self.keeps_load_balancer || self.control_planes().count() > 1
    }

    /// The host name under which nodes reach the API, on port 6443.
    pub fn endpoint_host(&self) -> String {
        match self.control_planes().next() {
            Some(only) if !self.has_load_balancer() => only.name.clone(),
            _ => self.load_balancer_name(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSpec {
    /// Container name, host name and Kubernetes node name.
    pub name: String,
    pub role: Role,
    /// `None` asks for the default image.
    pub image: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub mounts: Vec<Mount>,
    pub ports: Vec<PortMapping>,
    pub kubeadm_patches: KubeadmPatches,
    /// Spares a control plane the taint that it has among other nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedulable: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: Vec<Device>,
    /// One of the cluster's `engines`. Where a config leaves it open, `place` chooses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub engine: Option<String>,
}

impl NodeSpec {
    /// Whether `path` in the node is really a file on the host.
    pub fn is_mounted(&self, path: &str) -> bool {
        self.mounts.iter().any(|mount| Path::new(path).starts_with(&mount.container_path))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Etcd,
    Worker,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::ControlPlane, Self::Etcd, Self::Worker];

    pub fn name(self) -> &'static str {
        match self {
            Self::ControlPlane => "control-plane",
            Self::Etcd => "etcd",
            Self::Worker => "worker",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    /// Always absolute.
    pub host_path: PathBuf,
    pub container_path: String,
    pub read_only: bool,
    pub selinux_relabel: bool,
    pub propagation: Propagation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Propagation {
    None,
    HostToContainer,
    Bidirectional,
}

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
    /// The first one sets the primary address family.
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
    /// Through the load balancer, or straight to the only control plane.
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

/// Patches keep the user's text, so that a config can be printed back as it was written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KubeadmPatches {
    pub merge: Vec<String>,
    pub json: Vec<JsonPatch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JsonPatch {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub patch: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ContainerdPatches {
    pub merge: Vec<String>,
    pub json: Vec<String>,
}

fn hidden(texts: &[String]) -> Vec<String> {
    texts.iter().map(|text| secrets::hide(text)).collect()
}

impl KubeadmPatches {
    /// As a printed config shows them.
    pub fn without_secrets(&self) -> Self {
        let json = |one: &JsonPatch| JsonPatch { patch: secrets::hide(&one.patch), ..one.clone() };
        Self { merge: hidden(&self.merge), json: self.json.iter().map(json).collect() }
    }

    /// Whether `other` says the same, with or without the secrets.
    pub fn matches(&self, other: &Self) -> bool {
        self == other || self.without_secrets() == *other
    }
}

impl ContainerdPatches {
    pub fn without_secrets(&self) -> Self {
        Self { merge: hidden(&self.merge), json: hidden(&self.json) }
    }

    pub fn matches(&self, other: &Self) -> bool {
        self == other || self.without_secrets() == *other
    }
}

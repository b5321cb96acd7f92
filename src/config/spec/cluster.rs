//! A validated cluster with every default filled in. It is also the form stored inside nodes.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::engines::EngineSpec;
use super::extras::Extras;
use super::format::is_default;
use super::names::{ClusterName, MAX_NAME};
use super::networking::{HostPort, Networking, PortMapping};
use super::node::{NodeSpec, Role};
use super::patch_lists::{ContainerdPatches, KubeadmPatches};
use super::provenance::Provenance;
use crate::base::error::{Result, eyre};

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
    /// The engines that the cluster spans. The list is empty for a cluster on one engine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub engines: Vec<EngineSpec>,
    /// The record of flags and setup. Clusters made by an older kindrs have none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provenance: Option<Provenance>,
}

impl ClusterSpec {
    pub fn control_planes(&self) -> impl Iterator<Item = &NodeSpec> {
        self.with_role(Role::ControlPlane)
    }

    /// Returns the role whose nodes hold etcd's members.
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

    /// Returns the node with this name, or fails if there is none.
    pub fn get(&self, name: &str) -> Result<&NodeSpec> {
        self.node(name).ok_or_else(|| eyre!("{name} is not in the cluster's spec"))
    }

    /// Returns the load balancer's container name, whether or not the cluster has one.
    pub fn load_balancer_name(&self) -> String {
        format!("{}-external-load-balancer", self.name)
    }

    pub fn has_load_balancer(&self) -> bool {
        self.keeps_load_balancer || self.control_planes().count() > 1
    }

    /// Returns the host name under which nodes reach the API, on port 6443.
    pub fn endpoint_host(&self) -> String {
        match self.control_planes().next() {
            Some(only) if !self.has_load_balancer() => only.name.clone(),
            _ => self.load_balancer_name(),
        }
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &NodeSpec> {
        self.nodes.iter().filter(move |node| node.role == role)
    }

    /// Returns the names of the nodes with these roles, in the order of the roles.
    pub fn names_with(&self, roles: &[Role]) -> Vec<&str> {
        roles.iter().flat_map(|role| self.with_role(*role)).map(|node| node.name.as_str()).collect()
    }

    /// Returns whether patches reach this node as they do kind's first control plane.
    pub fn is_first(&self, node: &NodeSpec) -> bool {
        self.original_control_plane.is_none()
            && self.control_planes().next().is_some_and(|n| n.name == node.name)
    }

    /// Gives up the fixed ports of the host, except the nodes' `kept` ones, and perhaps those of the ingress.
    pub(crate) fn free_ports(&mut self, kept: &[PortMapping], keeps_ingress: bool) {
        let mappings = self.nodes.iter_mut().flat_map(|node| &mut node.ports);
        let ports = mappings.filter(|port| !kept.contains(port)).map(|port| &mut port.host_port);
        for port in ports.chain([&mut self.networking.api_server_port]) {
            if let HostPort::Fixed(_) = port {
                *port = HostPort::Free;
            }
        }
        if let Some(ingress) = self.extras.ingress.as_mut().filter(|_| !keeps_ingress) {
            ingress.ports = Default::default();
        }
    }

    /// Returns the patches of the whole cluster, with those that a removed first control plane left
    /// to it.
    pub(crate) fn shared_patches(&self) -> KubeadmPatches {
        let mut patches = self.kubeadm_patches.clone();
        if let Some(NodeSpec { kubeadm_patches: left, .. }) = &self.original_control_plane {
            patches.merge.extend(left.merge.iter().cloned());
            patches.json.extend(left.json.iter().cloned());
        }
        patches
    }
}

pub fn check_host_names(spec: &ClusterSpec) -> Result<(), String> {
    let names = spec.nodes.iter().map(|node| node.name.clone()).chain([spec.endpoint_host()]);
    let Some(longest) = names.max_by_key(String::len).filter(|name| name.len() > MAX_NAME) else {
        return Ok(());
    };
    let length = spec.name.as_str().len();
    Err(format!(
        "the cluster name has {length} characters, which takes the host name {longest} past \
         {MAX_NAME}; with these nodes, use at most {}",
        MAX_NAME - (longest.len() - length)
    ))
}

//! A spec as a config in kind's format.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{API_VERSION, ClusterSpec, HostPort, NodeSpec};
use crate::error::Result;
use crate::yaml;

/// Prints a config that reads back as the same spec.
pub fn to_yaml(spec: &ClusterSpec) -> Result<String> {
    let network = &spec.networking;
    let mut networking = json!({
        "ipFamily": network.ip_family,
        "apiServerAddress": network.api_server_address,
        "apiServerPort": port_number(network.api_server_port),
        "podSubnet": subnets(&network.pod_subnets),
        "serviceSubnet": subnets(&network.service_subnets),
        "disableDefaultCNI": network.disable_default_cni,
        "kubeProxyMode": network.kube_proxy_mode,
    });
    if let Some(domains) = &network.dns_search {
        networking["dnsSearch"] = json!(domains);
    }
    let patches = spec.shared_patches();
    yaml::to_string(&without_empty_fields(json!({
        "kind": "Cluster",
        "apiVersion": API_VERSION,
        "name": spec.name,
        "networking": networking,
        "featureGates": spec.feature_gates,
        "runtimeConfig": spec.runtime_config,
        "kubeadmConfigPatches": patches.merge,
        "kubeadmConfigPatchesJSON6902": patches.json,
        "containerdConfigPatches": spec.containerd_patches.merge,
        "containerdConfigPatchesJSON6902": spec.containerd_patches.json,
        "nodes": spec.nodes.iter().map(node).collect::<Result<Vec<_>>>()?,
    })))
}

fn node(node: &NodeSpec) -> Result<Value> {
    let ports = node.ports.iter().map(|port| {
        json!({
            "containerPort": port.container_port,
            "hostPort": port_number(port.host_port),
            "listenAddress": port.listen_address,
            "protocol": port.protocol,
        })
    });
    Ok(without_empty_fields(json!({
        "role": node.role,
        "image": node.image,
        "labels": node.labels,
        // This fails for a path that is not UTF-8, where the macro would panic.
        "extraMounts": serde_json::to_value(&node.mounts)?,
        "extraPortMappings": ports.collect::<Value>(),
        "kubeadmConfigPatches": node.kubeadm_patches.merge,
        "kubeadmConfigPatchesJSON6902": node.kubeadm_patches.json,
    })))
}

fn port_number(port: HostPort) -> i32 {
    match port {
        HostPort::Ephemeral => -1,
        HostPort::Free => 0,
        HostPort::Fixed(port) => port.into(),
    }
}

fn subnets(subnets: &[IpNet]) -> String {
    subnets.iter().map(IpNet::to_string).collect::<Vec<_>>().join(",")
}

fn without_empty_fields(mut section: Value) -> Value {
    if let Value::Object(fields) = &mut section {
        fields.retain(|_, value| ![json!(null), json!([]), json!({})].contains(value));
    }
    section
}

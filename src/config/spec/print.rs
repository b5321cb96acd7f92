//! A spec as a config: in kind's format if that can express it, and without its secrets.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::cluster::ClusterSpec;
use super::engines::{EngineAddress, EngineSpec};
use super::extras::{Content, Extras, FileSpec, Origin, Registry};
use super::format::{API_VERSION, OWN_API_VERSION};
use super::networking::{ApiProxy, HostPort};
use super::node::{NodeSpec, Resources, Role};
use super::timers::{Timer, Timers};
use crate::base::error::Result;
use crate::base::yaml;

/// Prints a config that reads back as the same spec.
pub fn to_yaml(spec: &ClusterSpec, timers: &Timers) -> Result<String> {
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
    if network.api_proxy != ApiProxy::Shared || spec.spans_engines() {
        networking["apiProxy"] = json!(network.api_proxy);
    }
    if network.load_balancer {
        networking["loadBalancer"] = true.into();
    }
    if spec.spans_engines() {
        networking["encryptOverlay"] = network.encrypt_overlay.into();
    }
    let Extras {
        files,
        cloud_provider,
        registries,
        trusted_cas,
        local_registry,
        ingress,
        metrics,
        failover_secs,
    } = &spec.extras;
    let patches = spec.shared_patches().without_secrets();
    let containerd = spec.containerd_patches.without_secrets();
    let mut config = without_empty_fields(json!({
        "kind": "Cluster",
        "apiVersion": if fits_kinds_format(spec) { API_VERSION } else { OWN_API_VERSION },
        "name": spec.name,
        "engines": spec.engines.iter().map(engine).collect::<Value>(),
        "networking": networking,
        "featureGates": spec.feature_gates,
        "runtimeConfig": spec.runtime_config,
        "kubeadmConfigPatches": patches.merge,
        "kubeadmConfigPatchesJSON6902": patches.json,
        "containerdConfigPatches": containerd.merge,
        "containerdConfigPatchesJSON6902": containerd.json,
        "files": files.iter().map(file).collect::<Value>(),
        "registries": registries.iter().map(registry).collect::<Value>(),
        "registry": local_registry.as_ref().map(|local| without_empty_fields(json!(local))),
        "ingress": ingress.map(|ingress| without_empty_fields(json!(ingress))),
        "metrics": metrics.then_some(true),
        "failoverAfter": failover_secs.map(|secs| format!("{secs}s")),
        "trustedCAs": trusted_cas.iter().map(|ca| content(ca, false)).collect::<Value>(),
        "nodes": spec.nodes.iter().map(node).collect::<Result<Vec<_>>>()?,
    }));
    if let Some(provider) = cloud_provider {
        let file = provider.config.as_ref().map(|config| content(config, true));
        config["cloudProvider"] = without_empty_fields(json!({"config": file}));
    }
    for timer in Timer::ALL {
        if let Some(text) = timers.text(timer) {
            config["apiVersion"] = OWN_API_VERSION.into();
            config[timer.field()] = text.into();
        }
    }
    if let Some(setup) = spec.provenance.as_ref().and_then(|it| it.setup.as_ref()) {
        config["apiVersion"] = OWN_API_VERSION.into();
        setup.without_secrets().add_to(&mut config);
    }
    yaml::to_string(&config)
}

fn fits_kinds_format(spec: &ClusterSpec) -> bool {
    let fits = |node: &NodeSpec| {
        node.role != Role::Etcd
            && !node.schedulable
            && node.taints.is_empty()
            && node.devices.is_empty()
            && node.resources == Resources::default()
    };
    spec.extras == Extras::default()
        && spec.networking.api_proxy == ApiProxy::Shared
        && !spec.networking.load_balancer
        && !spec.spans_engines()
        && spec.nodes.iter().all(fits)
}

fn engine(EngineSpec { name, address, .. }: &EngineSpec) -> Value {
    match address {
        EngineAddress::Context(context) => json!({"name": name, "context": context}),
        EngineAddress::Host(host) => json!({"name": name, "host": host}),
    }
}

fn file(file: &FileSpec) -> Value {
    without_empty_fields(json!({
        "path": file.path,
        "mode": format!("{:04o}", file.mode),
        "nodeSelector": without_empty_fields(json!(file.node_selector)),
        "content": content(&file.content, file.is_secret()),
    }))
}

fn registry(registry: &Registry) -> Value {
    let login = registry.login.as_ref();
    without_empty_fields(json!({
        "host": registry.host,
        "mirrors": registry.mirrors,
        "username": login.map(|login| &login.username),
        "password": login.map(|login| content(&login.password, true)),
        "ca": registry.ca.as_ref().map(|ca| content(ca, false)),
        "insecure": registry.insecure.then_some(true),
    }))
}

fn node(node: &NodeSpec) -> Result<Value> {
    let patches = node.kubeadm_patches.without_secrets();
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
        "engine": node.engine,
        "image": node.image,
        "labels": node.labels,
        "schedulable": node.schedulable.then_some(true),
        "taints": node.taints,
        "devices": node.devices,
        "resources": without_empty_fields(json!({
            "cpu": node.resources.millicores.map(|amount| format!("{amount}m")),
            "memory": node.resources.memory_bytes.map(print_memory),
        })),
        // This fails for a path that is not UTF-8, where the macro would panic.
        "extraMounts": serde_json::to_value(&node.mounts)?,
        "extraPortMappings": ports.collect::<Value>(),
        "kubeadmConfigPatches": patches.merge,
        "kubeadmConfigPatchesJSON6902": patches.json,
    })))
}

pub fn port_number(port: HostPort) -> i32 {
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

/// Returns the value as a config would give it.
fn content(content: &Content, secret: bool) -> Value {
    let text = str::from_utf8(&content.bytes).ok();
    let is_plain = |text: &&str| !text.contains(|c: char| c.is_control() && c != '\n');
    match (&content.origin, text.filter(is_plain)) {
        (Origin::Path(path), _) => json!({"path": path.to_string_lossy()}),
        (Origin::Env(name), _) => json!({"env": name}),
        _ if secret => json!({"stored": true}),
        (_, Some(text)) => text.into(),
        (_, None) => json!({"base64": BASE64_STANDARD.encode(&content.bytes)}),
    }
}

/// Formats a size in the largest binary unit that divides it.
pub fn print_memory(bytes: u64) -> String {
    let unit = [("Gi", 30), ("Mi", 20), ("Ki", 10)]
        .into_iter()
        .find(|(_, shift)| bytes.trailing_zeros() >= *shift);
    unit.map_or(bytes.to_string(), |(name, shift)| format!("{}{name}", bytes >> shift))
}

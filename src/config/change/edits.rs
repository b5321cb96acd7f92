//! The old and new values behind a difference, as `apply` shows them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::base::secrets;
use crate::config::spec::print::{port_number, print_memory};
use crate::config::spec::{ClusterSpec, Content, Extras, HostPort, NodeSpec, Propagation, Scheme};

/// A value that comes, goes or changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    /// The field as a config spells it, with a map's key or a list item's name.
    pub path: String,
    old: Option<String>,
    new: Option<String>,
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        let line = match (&self.old, &self.new) {
            (Some(old), Some(new)) => format!("~ {path}: {old} → {new}"),
            (Some(old), None) => format!("- {path}: {old}"),
            (None, new) => format!("+ {path}: {}", new.as_deref().unwrap_or_default()),
        };
        f.write_str(&secrets::hide(&line))
    }
}

#[derive(PartialEq)]
struct Entry {
    path: String,
    shown: String,
    /// Tells two contents apart without showing them.
    content: Vec<u8>,
}

#[derive(Default)]
struct Entries(Vec<Entry>);

impl Entries {
    fn add(&mut self, path: impl Into<String>, shown: impl ToString) {
        self.0.push(Entry { path: path.into(), shown: shown.to_string(), content: Vec::new() });
    }

    fn add_content(
        &mut self,
        path: impl Into<String>,
        Content { bytes, .. }: &Content,
        secret: bool,
    ) {
        let digest = hex::encode(&Sha256::digest(bytes)[..4]);
        let shown =
            if secret { "(hidden)".into() } else { format!("{} B, sha256 {digest}", bytes.len()) };
        self.0.push(Entry { path: path.into(), shown, content: bytes.clone() });
    }

    fn edits_to(self, new: Self) -> Vec<Edit> {
        let mut by_path = BTreeMap::<String, (Vec<Entry>, Vec<Entry>)>::new();
        self.0.into_iter().for_each(|old| by_path.entry(old.path.clone()).or_default().0.push(old));
        new.0.into_iter().for_each(|new| by_path.entry(new.path.clone()).or_default().1.push(new));
        let mut edits = Vec::new();
        for (path, (mut old, mut new)) in by_path {
            old.retain(|entry| {
                new.iter().position(|same| same == entry).map(|at| new.remove(at)).is_none()
            });
            let shown = |entries: &[Entry], at: usize| Some(entries.get(at)?.shown.clone());
            let edit = |at| Edit { path: path.clone(), old: shown(&old, at), new: shown(&new, at) };
            edits.extend((0..old.len().max(new.len())).map(edit));
        }
        edits
    }
}

pub fn of_node(old: &NodeSpec, new: &NodeSpec) -> Vec<Edit> {
    node_entries(old).edits_to(node_entries(new))
}

/// Returns the edits within one top-level field, as `Diff::shared` names it.
pub fn of_field(field: &str, old: &ClusterSpec, new: &ClusterSpec) -> Vec<Edit> {
    let mut edits = cluster_entries(old).edits_to(cluster_entries(new));
    edits.retain(|edit| {
        edit.path
            .strip_prefix(field)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    });
    edits
}

/// Returns an enum's value as a config spells it.
fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

fn node_entries(node: &NodeSpec) -> Entries {
    let mut entries = Entries::default();
    for mount in &node.mounts {
        let propagation = word(mount.propagation);
        let options = [
            (mount.read_only, "readOnly"),
            (mount.selinux_relabel, "selinuxRelabel"),
            (mount.propagation != Propagation::None, &propagation),
        ];
        let options = options.iter().filter(|(on, _)| *on).map(|(_, name)| format!(", {name}"));
        let shown = format!("{}{}", mount.host_path.display(), options.collect::<String>());
        entries.add(format!("extraMounts[{}]", mount.container_path), shown);
    }
    for port in &node.ports {
        let host = match port.host_port {
            HostPort::Fixed(number) => SocketAddr::new(port.listen_address, number).to_string(),
            other => format!("{}:{}", port.listen_address, port_number(other)),
        };
        let protocol = word(port.protocol).to_lowercase();
        entries.add("extraPortMappings", format!("{host}:{}/{protocol}", port.container_port));
    }
    if let Some(millicores) = node.resources.millicores {
        entries.add("resources.cpu", format!("{millicores}m"));
    }
    if let Some(bytes) = node.resources.memory_bytes {
        entries.add("resources.memory", print_memory(bytes));
    }
    node.devices.iter().for_each(|device| entries.add("devices", device));
    node.labels.iter().for_each(|(key, value)| entries.add(format!("labels.{key}"), value));
    for taint in &node.taints {
        entries.add(
            format!("taints[{}]", taint.key),
            format!("{}:{}", taint.value, word(taint.effect)),
        );
    }
    entries.add("schedulable", node.schedulable);
    entries
}

fn cluster_entries(spec: &ClusterSpec) -> Entries {
    let mut entries = Entries::default();
    let Extras {
        files,
        cloud_provider,
        registries,
        trusted_cas,
        local_registry,
        ingress,
        metrics,
        failover_secs: _,
    } = &spec.extras;
    entries.add("networking.apiServerPort", port_number(spec.networking.api_server_port));
    entries.add("networking.apiProxy", word(spec.networking.api_proxy));
    entries.add("networking.loadBalancer", spec.networking.load_balancer);
    entries.add("metrics", metrics);
    if let Some(ingress) = ingress {
        entries.add("ingress.listenAddress", ingress.listen_address);
        for scheme in Scheme::ALL {
            let port = ingress.ports.of(scheme);
            port.iter()
                .for_each(|port| entries.add(format!("ingress.{}Port", scheme.name()), port));
        }
    }
    for file in files {
        let path = format!("files[{}]", file.path);
        entries.add(format!("{path}.mode"), format!("{:04o}", file.mode));
        if file.node_selector != Default::default() {
            entries.add(format!("{path}.nodeSelector"), json!(file.node_selector));
        }
        entries.add_content(path, &file.content, file.is_secret());
    }
    if let Some(provider) = cloud_provider {
        entries.add("cloudProvider", "external");
        provider
            .config
            .iter()
            .for_each(|file| entries.add_content("cloudProvider.config", file, true));
    }
    for registry in registries {
        let path = format!("registries[{}]", registry.host);
        entries.add(format!("{path}.insecure"), registry.insecure);
        if !registry.mirrors.is_empty() {
            entries.add(format!("{path}.mirrors"), registry.mirrors.join(", "));
        }
        if let Some(login) = &registry.login {
            entries.add(format!("{path}.username"), &login.username);
            entries.add_content(format!("{path}.password"), &login.password, true);
        }
        registry.ca.iter().for_each(|ca| entries.add_content(format!("{path}.ca"), ca, false));
    }
    trusted_cas.iter().for_each(|ca| entries.add_content("trustedCAs", ca, false));
    if let Some(local) = local_registry {
        entries.add("registry.port", local.port);
        local.cache.iter().for_each(|upstream| entries.add("registry.cache", upstream));
    }
    entries
}

//! What a cluster's containers and Nodes are called in its clone.

use std::collections::BTreeMap;

use semver::Version;

use crate::base::error::Result;
use crate::config::ClusterSpec;
use crate::render::kubeadm;

pub struct Names {
    /// The original's name.
    pub(super) original: String,
    /// The containers' new names, by their old ones.
    containers: BTreeMap<String, String>,
    /// The Nodes' new names. Those that a patch names are left out, as the clone has the same patches.
    nodes: BTreeMap<String, String>,
    providers: BTreeMap<String, String>,
}

impl Names {
    pub fn new(old: &ClusterSpec, new: &ClusterSpec, version: &Version) -> Result<Self> {
        let mut nodes = BTreeMap::new();
        let mut providers = BTreeMap::new();
        let mut containers = BTreeMap::from([(old.load_balancer_name(), new.load_balancer_name())]);
        // The first control plane may be gone, and still be named as the endpoint.
        for node in old.nodes.iter().chain(&old.original_control_plane) {
            containers.insert(node.name.clone(), old.name_in(&new.name, &node.name));
        }
        for node in &new.nodes {
            let before = new.name_in(&old.name, &node.name);
            providers.insert(
                format!("kind://docker/{}/{before}", old.name),
                format!("kind://docker/{}/{}", new.name, node.name),
            );
            if kubeadm::effective(new, node, version)?.node_name == node.name {
                nodes.insert(before, node.name.clone());
            }
        }
        Ok(Self { original: old.name.to_string(), containers, nodes, providers })
    }

    /// Returns a Node's new name, or `None` if it stays.
    pub(super) fn node(&self, name: &str) -> Option<String> {
        self.nodes.get(name).cloned()
    }

    pub(super) fn provider(&self, id: &str) -> Option<String> {
        self.providers.get(id).cloned()
    }

    /// Returns the new name of a kubelet's user, or `None` for any other user.
    pub(super) fn user(&self, name: &str) -> Option<String> {
        Some(format!("system:node:{}", self.node(name.strip_prefix("system:node:")?)?))
    }

    /// Renames a container, with or without a port. Returns `None` for any other host.
    pub(super) fn host(&self, address: &str) -> Option<String> {
        let (host, port) = address.split_at(address.find(':').unwrap_or(address.len()));
        Some(format!("{}{port}", self.containers.get(host)?))
    }

    /// Returns the text with the clone's containers as the hosts of its URLs.
    pub(super) fn in_urls(&self, text: &str) -> String {
        let moved = |(index, part): (usize, &str)| {
            let end = part.find(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c));
            let (host, rest) = part.split_at(end.unwrap_or(part.len()));
            let host = self.containers.get(host).filter(|_| index > 0).map_or(host, String::as_str);
            format!("{host}{rest}")
        };
        text.split("://").enumerate().map(moved).collect::<Vec<_>>().join("://")
    }
}

#[cfg(test)]
impl Names {
    /// Maps the cluster `kind` to `my-kind`, whose names hold the old ones.
    pub(super) fn for_tests() -> Self {
        let old = crate::config::load(None, &Default::default()).unwrap().spec;
        Self::new(&old, &old.for_clone("my-kind").unwrap(), &Version::new(1, 34, 0)).unwrap()
    }
}

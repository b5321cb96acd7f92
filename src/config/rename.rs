//! The spec of a clone.

use super::{ClusterName, ClusterSpec, HostPort, names};
use crate::base::error::{Result, eyre};

impl ClusterSpec {
    /// What one of this cluster's containers is called in the cluster `other`.
    pub fn name_in(&self, other: &ClusterName, container: &str) -> String {
        format!("{other}{}", container.strip_prefix(self.name.as_str()).unwrap_or(container))
    }

    /// The same cluster under another name, which may be too long for its nodes.
    pub fn renamed(&self, name: ClusterName) -> Self {
        let mut spec = Self { name, service_addresses: Vec::new(), ..self.clone() };
        for node in spec.nodes.iter_mut().chain(&mut spec.original_control_plane) {
            node.name = self.name_in(&spec.name, &node.name);
        }
        spec
    }

    /// One that can run beside this cluster, and so has none of its fixed ports.
    pub fn for_clone(&self, name: &str) -> Result<Self> {
        let mut spec = self.renamed(ClusterName::new(name)?);
        names::check_host_names(&spec).map_err(|complaint| eyre!(complaint))?;
        let mappings = spec.nodes.iter_mut().flat_map(|node| &mut node.ports);
        for port in
            mappings.map(|port| &mut port.host_port).chain([&mut spec.networking.api_server_port])
        {
            if let HostPort::Fixed(_) = port {
                *port = HostPort::Free;
            }
        }
        if let Some(ingress) = &mut spec.extras.ingress {
            ingress.ports = Default::default();
        }
        Ok(spec)
    }
}

//! The spec of a clone.

use crate::base::error::{Result, eyre};
use crate::config::spec::{ClusterName, ClusterSpec, check_host_names};

impl ClusterSpec {
    /// Returns the name that one of this cluster's containers has in the cluster `other`.
    pub fn name_in(&self, other: &ClusterName, container: &str) -> String {
        format!("{other}{}", container.strip_prefix(self.name.as_str()).unwrap_or(container))
    }

    /// Returns this cluster under another name, which may be too long for its nodes.
    pub fn renamed(&self, name: ClusterName) -> Self {
        let mut spec = Self { name, service_addresses: Vec::new(), ..self.clone() };
        for node in spec.nodes.iter_mut().chain(&mut spec.original_control_plane) {
            node.name = self.name_in(&spec.name, &node.name);
        }
        spec
    }

    /// Returns the spec of a clone. It has no fixed host ports, so it can run beside this cluster.
    pub fn for_clone(&self, name: &str) -> Result<Self> {
        let mut spec = self.renamed(ClusterName::new(name)?);
        check_host_names(&spec).map_err(|complaint| eyre!(complaint))?;
        spec.free_ports(&[], false);
        if let Some(provenance) = &mut spec.provenance {
            provenance.directory = None;
        }
        Ok(spec)
    }
}

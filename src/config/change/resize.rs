//! Adding nodes to a spec and taking them out.

use crate::base::error::{Result, ensure, eyre};
use crate::config::spec::names::{node_name, node_number};
use crate::config::spec::{
    ClusterSpec, EngineSpec, HostPort, KubeadmPatches, MAX_NODES, NodeSpec, Role, check_host_names,
};

impl ClusterSpec {
    /// Returns nodes like the last of their role, under the lowest free names. Ports and labels
    /// tell one node from the others, so those are left out.
    pub fn more_nodes(&self, role: Role, count: usize) -> Vec<NodeSpec> {
        let model = self.with_role(role).last();
        let mut patches = model.map(|node| node.kubeadm_patches.clone()).unwrap_or_default();
        if model.is_some_and(|model| self.is_first(model)) {
            patches = KubeadmPatches::default();
        }
        let names = (1..).map(|number| node_name(&self.name, role, number));
        let node = |name| NodeSpec {
            name,
            role,
            image: model.or(self.control_planes().last()).and_then(|node| node.image.clone()),
            labels: Default::default(),
            mounts: model.map(|node| node.mounts.clone()).unwrap_or_default(),
            ports: Vec::new(),
            kubeadm_patches: patches.clone(),
            schedulable: model.is_some_and(|node| node.schedulable),
            taints: model.map(|node| node.taints.clone()).unwrap_or_default(),
            resources: model.map(|node| node.resources).unwrap_or_default(),
            devices: model.map(|node| node.devices.clone()).unwrap_or_default(),
            engine: None,
        };
        names.filter(|name| self.node(name).is_none()).take(count).map(node).collect()
    }

    pub fn set_schedulable(&mut self, name: &str, schedulable: bool) {
        let named = self.nodes.iter_mut().filter(|node| node.name == name);
        named.for_each(|node| node.schedulable = schedulable);
    }

    /// Keeps a cluster's only node schedulable after others have joined.
    pub fn stay_schedulable(&mut self) {
        if let [only] = &mut self.nodes[..] {
            only.schedulable = true;
        }
    }

    pub fn with_nodes(&self, nodes: &[NodeSpec]) -> Result<Self> {
        let mut spec = self.clone();
        for node in nodes {
            let is_original = |original: &mut NodeSpec| {
                original.name == node.name && original.kubeadm_patches == node.kubeadm_patches
            };
            spec.original_control_plane.take_if(is_original);
            let is_later = |other: &NodeSpec| {
                (other.role, node_number(&other.name)) > (node.role, node_number(&node.name))
            };
            let same_role = spec.nodes.iter().position(|n| n.role == node.role && is_later(n));
            let last = spec.nodes.iter().rposition(|other| !is_later(other));
            spec.nodes.insert(same_role.or(last.map(|at| at + 1)).unwrap_or(0), node.clone());
        }
        spec.place();
        let count = spec.nodes.len();
        ensure!(count <= MAX_NODES, "{count} nodes are over the limit of {MAX_NODES}");
        check_host_names(&spec).map_err(|complaint| eyre!(complaint))?;
        Ok(spec)
    }

    pub fn without(&self, is_gone: impl Fn(&NodeSpec) -> bool) -> Self {
        let mut spec = self.clone();
        spec.nodes.retain(|node| !is_gone(node));
        if spec.nodes.len() == self.nodes.len() {
            return spec;
        }
        spec.keeps_load_balancer = self.has_load_balancer();
        if let Some(first) = self.control_planes().find(|node| self.is_first(node) && is_gone(node))
        {
            spec.original_control_plane = Some(first.clone());
        }
        if let [only] = &mut spec.nodes[..] {
            only.schedulable = false;
        }
        spec
    }

    /// Returns the part of the spec that runs on one engine.
    pub fn part_on(&self, engine: &EngineSpec) -> Self {
        let mut part = self.without(|node| node.engine.as_ref() != Some(&engine.name));
        if self.engines.first() != Some(engine) {
            part.extras.ingress = None;
            if self.has_load_balancer() {
                part.networking.api_server_port = HostPort::Free;
            }
        }
        part
    }
}

//! Which engine has which container, in a cluster across several.

use std::collections::BTreeMap;

use super::cluster::ClusterSpec;
use super::engines::{EngineSpec, check_engine_choice};
use super::node::{NodeSpec, Role};
use crate::base::error::{Result, eyre};

pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

impl ClusterSpec {
    /// Returns whether the cluster has `engines`, and so an overlay network.
    pub fn spans_engines(&self) -> bool {
        !self.engines.is_empty()
    }

    /// Returns a container's engine. Containers that are not nodes run on the first.
    pub fn engine_of(&self, container: &str) -> Option<&EngineSpec> {
        match self.node(container) {
            Some(node) => self.engines.iter().find(|one| node.engine.as_ref() == Some(&one.name)),
            None => self.engines.first(),
        }
    }

    pub fn check_engine(&self, name: &str) -> Result<()> {
        check_engine_choice(name, &self.engines).map_err(|complaint| eyre!(complaint))
    }

    /// Gives an engine to each node that has none. Ties go to the one that is listed first.
    pub fn place(&mut self) {
        for at in 0..self.nodes.len() {
            let node = &self.nodes[at];
            let engines = self.engines.iter();
            // Per GiB, so that machines of one size tie although their kernels keep different amounts.
            let load = |engine: &&EngineSpec| {
                let is_there = |other: &&NodeSpec| other.engine.as_ref() == Some(&engine.name);
                let count = self.with_role(node.role).filter(is_there).count() as u64 + 1;
                match node.role {
                    Role::Worker => (count << 32) / engine.memory_bytes.div_ceil(1 << 30).max(1),
                    Role::ControlPlane | Role::Etcd => count,
                }
            };
            if node.engine.is_none() {
                self.nodes[at].engine = engines.min_by_key(load).map(|best| best.name.clone());
            }
        }
    }
}

impl NodeSpec {
    /// Returns the labels, with the engine as the default zone. The scheduler spreads replicas over
    /// zones.
    pub fn all_labels(&self) -> BTreeMap<String, String> {
        let zone = self.engine.clone().map(|engine| (ZONE_LABEL.to_owned(), engine));
        zone.into_iter().chain(self.labels.clone()).collect()
    }
}

//! Keeping a speed-up to the versions of Kubernetes for which it was checked.
//!
//! A node's version is known only once it has a container, so each hook and task asks for itself.

use async_trait::async_trait;

use super::speedup::{About, Speedup};
use crate::base::error::Result;
use crate::base::verbose;
use crate::engine::Engine;
use crate::node::{Files, Node};
use crate::provision::containers::Draft;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::new_nodes::{NewNodes, NodeTask};
use crate::render::FileSet;
use crate::render::kubeadm::{Facts, Rendered};

pub struct Gated<'s>(pub Box<dyn Speedup + 's>);

pub fn covers(about: &About, minor: u64) -> bool {
    about.checked.as_ref().is_none_or(|range| range.contains(&minor))
}

impl Gated<'_> {
    fn is_on(&self, node: &KubeadmNode) -> bool {
        covers(self.0.about(), node.version.minor)
    }

    /// A task that runs once goes by the first control plane's version.
    pub fn gate<'a>(&'a self, task: NodeTask<'a>) -> NodeTask<'a> {
        if self.0.about().checked.is_none() {
            return task;
        }
        task.only_if(|new: &NewNodes<'_>, name| {
            let node = if name.is_empty() { new.first() } else { new.machines.get(name) };
            node.is_ok_and(|node| self.is_on(node))
        })
    }
}

#[async_trait(?Send)]
#[deny(clippy::missing_trait_methods, reason = "a hook that is not passed on would never run")]
impl Extension for Gated<'_> {
    async fn image(&self, container: &str) -> Result<Option<(Engine, String)>> {
        self.0.image(container).await
    }

    fn brings_state(&self) -> bool {
        self.0.brings_state()
    }

    fn edit_container(&self, engine: &Engine, draft: &mut Draft) {
        self.0.edit_container(engine, draft);
    }

    async fn fill_first(&self, node: &Node) -> Result<()> {
        self.0.fill_first(node).await
    }

    fn node_files(&self, node: &KubeadmNode, files: Files) -> Files {
        if self.is_on(node) {
            return self.0.node_files(node, files);
        }
        let name = self.0.about().name;
        tracing::debug!(target: verbose::STEPS, "no speed-up {name} on {}: it was not checked for v{}", node.name(), node.version);
        files
    }

    async fn fill_last(&self, node: &KubeadmNode) -> Result<()> {
        if self.is_on(node) { self.0.fill_last(node).await } else { Ok(()) }
    }

    async fn config_files(
        &self,
        node: &KubeadmNode,
        facts: &Facts,
        config: &Rendered,
    ) -> Result<FileSet> {
        if self.is_on(node) {
            self.0.config_files(node, facts, config).await
        } else {
            Ok(FileSet::new())
        }
    }

    fn holds_api_server(&self, node: &KubeadmNode, is_first: bool) -> bool {
        self.is_on(node) && self.0.holds_api_server(node, is_first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_speed_up_is_off_outside_its_versions() {
        let about = About { name: "a", checked: Some(32..=37) };
        assert_eq!([31, 32, 37, 38].map(|minor| covers(&about, minor)), [false, true, true, false]);
        assert!(covers(&About { checked: None, ..about }, 99));
    }
}

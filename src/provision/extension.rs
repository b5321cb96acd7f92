//! How clones and speed-ups change the nodes that a command makes.

use async_trait::async_trait;

use super::containers::Draft;
use super::kubeadm_node::KubeadmNode;
use crate::base::error::Result;
use crate::engine::Engine;
use crate::node::{Files, Node};
use crate::render::FileSet;
use crate::render::kubeadm::{Facts, Rendered};

/// The methods stand in the order of their calls, and by default change nothing.
#[async_trait(?Send)]
pub trait Extension {
    /// Chooses the image of a node or of the load balancer, and says which engine has it.
    async fn image(&self, _container: &str) -> Result<Option<(Engine, String)>> {
        Ok(None)
    }

    /// Whether nodes get images and a config of containerd that their node image does not have.
    fn brings_state(&self) -> bool {
        false
    }

    fn edit_container(&self, _engine: &Engine, _draft: &mut Draft) {}

    /// Writes into a new container before kindrs does.
    async fn fill_first(&self, _node: &Node) -> Result<()> {
        Ok(())
    }

    /// Adds to the files that a container gets before its first start.
    fn node_files(&self, _node: &KubeadmNode, files: Files) -> Files {
        files
    }

    /// Writes into a new container after kindrs has.
    async fn fill_last(&self, _node: &KubeadmNode) -> Result<()> {
        Ok(())
    }

    /// Returns files that a booted node gets with its credentials and its kubeadm config.
    async fn config_files(
        &self,
        _node: &KubeadmNode,
        _facts: &Facts,
        _config: &Rendered,
    ) -> Result<FileSet> {
        Ok(FileSet::new())
    }

    /// Whether this control plane's API server starts only when the create sequence waits for it.
    fn holds_api_server(&self, _node: &KubeadmNode, _is_first: bool) -> bool {
        false
    }
}

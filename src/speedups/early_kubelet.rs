//! When a sole control plane starts again, has its kubelet connect while the API server is still starting.
//!
//! A kubelet takes its pods from the API no sooner than a second after its own start. That second now passes while
//! the server, which listens long before it answers, builds its tables. See `NewSourceApiserver` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/config/apiserver.go>.

use super::speedup::{About, Speedup};
use crate::config::Role;
use crate::node::Files;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::KubeadmNode;

/// The script checks the version again, as the node may be upgraded.
pub const ABOUT: About = About { name: "early-kubelet", checked: Some(29..=37) };

pub struct EarlyKubelet;

impl Extension for EarlyKubelet {
    fn node_files(&self, node: &KubeadmNode, files: Files) -> Files {
        if node.spec.role != Role::ControlPlane {
            return files;
        }
        ABOUT.log_use(node.name());
        let script = include_str!("../../templates/node/early-kubelet");
        files.file("/kind/kindrs/early-kubelet", 0o755, script)
    }
}

impl Speedup for EarlyKubelet {
    fn about(&self) -> &'static About {
        &ABOUT
    }
}

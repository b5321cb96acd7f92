//! Has a new control plane's calls to its own API server wait where they would be refused.
//!
//! Each watch of a refused kubelet backs off on its own. If it then sees its first pods before the Services,
//! their start fails, and may wait ten seconds. So for that long the node drops its
//! refusals, and the kernel repeats each attempt until the server listens. See
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/client-go/tools/cache/reflector.go>.

use super::speedup::{About, Speedup};
use crate::config::Role;
use crate::node::Files;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::render::paths::BOOT_SCRIPTS;

pub const ABOUT: About = About { name: "dropped-resets", checked: Some(29..=37) };

pub struct DroppedResets;

impl Extension for DroppedResets {
    fn node_files(&self, node: &KubeadmNode, files: Files) -> Files {
        if node.spec.role != Role::ControlPlane {
            return files;
        }
        ABOUT.log_use(node.name());
        files.file(
            format!("{BOOT_SCRIPTS}/drop-resets"),
            0o755,
            include_str!("../../templates/node/drop-resets"),
        )
    }
}

impl Speedup for DroppedResets {
    fn about(&self) -> &'static About {
        &ABOUT
    }
}

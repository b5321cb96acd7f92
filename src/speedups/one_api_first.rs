//! Starts the other API servers only once the first is ready.
//!
//! They would repeat its bootstrap work, and take the processor from it. Their manifests wait under names
//! that begin with a dot, which a kubelet ignores. See
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/config/file.go>.

use super::speedup::{About, Speedup};
use crate::config::Role;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::KubeadmNode;

pub const ABOUT: About = About { name: "one-api-first", checked: Some(29..=37) };

pub struct OneApiFirst;

impl Extension for OneApiFirst {
    fn holds_api_server(&self, node: &KubeadmNode, is_first: bool) -> bool {
        let holds = node.spec.role == Role::ControlPlane && !is_first;
        if holds {
            ABOUT.log_use(node.name());
        }
        holds
    }
}

impl Speedup for OneApiFirst {
    fn about(&self) -> &'static About {
        &ABOUT
    }
}

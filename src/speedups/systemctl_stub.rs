//! Gives kubeadm a `systemctl` that does nothing.
//!
//! kubeadm has systemd reload all its units before it starts the kubelet, though none has changed. The
//! script `kubeadm-start` starts the kubelet anyway. See
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/cmd/kubeadm/app/util/initsystem/initsystem_unix.go>.

use super::speedup::{About, Speedup};
use crate::node::Files;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::render::paths::STUBS;

pub const ABOUT: About = About { name: "systemctl-stub", checked: Some(29..=37) };

pub struct SystemctlStub;

impl Extension for SystemctlStub {
    fn node_files(&self, node: &KubeadmNode, files: Files) -> Files {
        ABOUT.log_use(node.name());
        files.file(format!("{STUBS}/systemctl"), 0o755, "#!/bin/sh\n")
    }
}

impl Speedup for SystemctlStub {
    fn about(&self) -> &'static About {
        &ABOUT
    }
}

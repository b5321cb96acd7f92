//! The kinds of document in kubeadm's config.

use semver::Version;

use super::versions::{V1BETA3, V1BETA4, has_v1beta4};

/// The documents of a config file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Cluster,
    Init,
    Join,
    Kubelet,
    Proxy,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Cluster, Self::Init, Self::Join, Self::Kubelet, Self::Proxy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cluster => "ClusterConfiguration",
            Self::Init => "InitConfiguration",
            Self::Join => "JoinConfiguration",
            Self::Kubelet => "KubeletConfiguration",
            Self::Proxy => "KubeProxyConfiguration",
        }
    }

    /// Returns the versions that a patch may name, newest first.
    pub fn api_versions(self) -> &'static [&'static str] {
        match self {
            Self::Kubelet => &["kubelet.config.k8s.io/v1beta1"],
            Self::Proxy => &["kubeproxy.config.k8s.io/v1alpha1"],
            _ => &[V1BETA4, V1BETA3, "kubeadm.k8s.io/v1beta2"],
        }
    }
}

pub fn api_version(kind: Kind, version: &Version) -> &'static str {
    match kind.api_versions()[0] {
        V1BETA4 if !has_v1beta4(version) => V1BETA3,
        newest => newest,
    }
}

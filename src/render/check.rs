//! Faults in a spec that only rendering shows.

use std::collections::BTreeSet;

use semver::Version;

use super::{containerd, kubeadm, managed};
use crate::base::error::Result;
use crate::config::{ClusterSpec, KubernetesVersion, NodeSpec};

/// Refuses files that clash, and a patch that cannot apply where the image's name gives its version.
pub fn check(spec: &ClusterSpec) -> Result<()> {
    managed::check(spec)?;
    containerd::check(&spec.containerd_patches)?;
    warnings(spec, spec.nodes.iter().filter_map(tagged_version).collect()).map(drop)
}

pub fn warnings(spec: &ClusterSpec, versions: BTreeSet<Version>) -> Result<Vec<String>> {
    let each = versions.iter().map(|version| kubeadm::warnings(spec, version));
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}

/// Returns the version that the name of the node's image suggests.
pub fn tagged_version(node: &NodeSpec) -> Option<Version> {
    let named = node.image.as_deref().map(KubernetesVersion::in_name);
    named.unwrap_or(Some(KubernetesVersion::DEFAULT)).map(KubernetesVersion::likely)
}

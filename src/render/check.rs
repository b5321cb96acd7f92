//! Faults in a spec that only rendering shows.

use std::collections::BTreeSet;

use semver::Version;

use super::{kubeadm, managed};
use crate::config::{ClusterSpec, DEFAULT_KUBERNETES, NodeSpec};
use crate::error::Result;

/// Refuses files that clash, and a patch that cannot apply where the image's name gives its version.
pub fn check(spec: &ClusterSpec) -> Result<()> {
    managed::check(spec)?;
    warnings(spec, spec.nodes.iter().filter_map(tagged_version).collect()).map(drop)
}

pub fn warnings(spec: &ClusterSpec, versions: BTreeSet<Version>) -> Result<Vec<String>> {
    let each = versions.iter().map(|version| kubeadm::warnings(spec, version));
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}

pub fn default_version() -> Result<Version> {
    Ok(DEFAULT_KUBERNETES.trim_start_matches('v').parse()?)
}

/// Node images are tagged with their Kubernetes version by convention.
pub fn tagged_version(node: &NodeSpec) -> Option<Version> {
    let Some(image) = &node.image else { return default_version().ok() };
    let (_, tag) = image.split('@').next()?.rsplit_once(":v1.")?;
    Version::parse(&format!("1.{tag}")).ok()
}

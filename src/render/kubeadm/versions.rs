//! The supported versions of Kubernetes, and the config format that each reads.

use semver::Version;

use crate::base::error::{Hint, Result, eyre};

pub const V1BETA3: &str = "kubeadm.k8s.io/v1beta3";
pub const V1BETA4: &str = "kubeadm.k8s.io/v1beta4";

/// The Kubernetes minor versions that kindrs supports.
pub const SUPPORTED: std::ops::RangeInclusive<u64> = 29..=37;
/// Before this minor version, nodes need other cgroup settings, labels and taints.
const OLDEST_USABLE: u64 = 24;

pub fn check_version(version: &Version) -> Result<()> {
    if version.major == 1 && version.minor >= OLDEST_USABLE {
        return Ok(());
    }
    let (oldest, newest) = SUPPORTED.into_inner();
    Err(eyre!("Kubernetes v{version} is not supported")
        .hint(format!("use a node image of Kubernetes 1.{oldest} to 1.{newest}")))
}

/// From 1.36 on, kubeadm writes flags that etcd has only from 3.6 on.
pub fn check_etcd(version: &Version, tag: &str) -> Result<()> {
    if version.minor >= 36
        && Version::parse(tag).is_ok_and(|etcd| (etcd.major, etcd.minor) < (3, 6))
    {
        return Err(eyre!(
            "kubeadm v{version} needs etcd 3.6 or later, and the node image has {tag}"
        )
        .hint("use the official kindest/node image of that version"));
    }
    Ok(())
}

pub fn has_v1beta4(version: &Version) -> bool {
    version.minor >= 31
}

//! What a node's config needs beyond the spec.

use std::net::IpAddr;

use ipnet::IpNet;
use semver::Version;

use crate::config::{ClusterSpec, IpFamily};

pub const DNS_IMAGE: &str = "coredns/coredns";

/// What is known about a node only once it and the cluster's credentials exist.
#[derive(Clone, Debug)]
pub struct Facts {
    pub version: Version,
    /// The node's addresses, with the primary family first.
    pub addresses: Vec<IpAddr>,
    /// The tags of the preloaded images, where they may differ from kubeadm's defaults.
    pub etcd_tag: Option<String>,
    pub dns_tag: Option<String>,
    pub token: String,
    /// `sha256:` and the digest of the CA's public key.
    pub ca_hash: String,
    pub rootless: bool,
    pub cgroup_v1: bool,
    /// The OOM score adjustment that the node's processes have, where they may not lower it.
    pub fixed_oom_score: Option<i16>,
    pub extra_sans: Vec<String>,
    /// Each etcd member as `name=URL`, this node included, if it joins a running etcd.
    pub etcd_members: Option<Vec<String>>,
}

impl Facts {
    /// Stands in for what only a running node can tell.
    pub fn placeholder(spec: &ClusterSpec, version: Version) -> Self {
        let v4 = IpAddr::from([192, 0, 2, 1]);
        let v6 = IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, 1]);
        Self {
            version,
            addresses: families(spec)
                .into_iter()
                .map(|is_v4| if is_v4 { v4 } else { v6 })
                .collect(),
            etcd_tag: None,
            dns_tag: None,
            token: "000000.0000000000000000".to_owned(),
            ca_hash: format!("sha256:{}", "0".repeat(64)),
            rootless: false,
            cgroup_v1: false,
            fixed_oom_score: None,
            extra_sans: Vec::new(),
            etcd_members: None,
        }
    }
}

/// Returns whether each of a node's addresses is IPv4, with the primary one first.
pub fn families(spec: &ClusterSpec) -> Vec<bool> {
    match spec.networking.ip_family {
        IpFamily::Ipv4 => vec![true],
        IpFamily::Ipv6 => vec![false],
        IpFamily::Dual => {
            let v4_first = matches!(spec.networking.service_subnets.first(), Some(IpNet::V4(_)));
            vec![v4_first, !v4_first]
        }
    }
}

/// Returns the tag that an image such as `etcd` has in a list of images.
pub fn tag_among(images: &[String], image: &str) -> Option<String> {
    let tag = |reference: &String| {
        let rest = reference.strip_prefix("registry.k8s.io/")?.strip_prefix(image)?;
        rest.strip_prefix(':').map(str::to_owned)
    };
    images.iter().find_map(tag)
}

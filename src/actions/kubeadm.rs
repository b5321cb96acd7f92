//! Giving each node its kubeadm config and credentials, and running kubeadm there.

use std::net::IpAddr;

use futures::FutureExt;
use ipnet::IpNet;
use semver::Version;

use super::{Context, Task, credentials, nodes, pod_ranges};
use crate::config::{ClusterSpec, IpFamily};
use crate::engine::Container;
use crate::error::{Result, WrapErr, eyre};
use crate::kubeadm::{self, Effective, Facts};
use crate::node::Node;
use crate::pipeline::Selector;
use crate::{cni, pki};

pub const CONFIGURE: &str = "configure";

/// What the cluster is: uploaded to it, and read by the node after a change of address.
pub const CONFIG: &str = "/kind/kubeadm.conf";
/// The same, plus values that hold only for this node's first start.
pub const BOOTSTRAP: &str = "/kind/kindrs/bootstrap.conf";

pub(super) const DNS_IMAGE: &str = "coredns/coredns";

/// For a new cluster.
pub fn tasks() -> Vec<Task> {
    vec![configuring().after(&[pod_ranges::POD_RANGES])]
}

pub(super) fn configuring() -> Task {
    Task::on(Selector::Nodes, CONFIGURE, "Writing configuration", |cx, n| configure(cx, n).boxed())
        .after_own(&[nodes::BOOT])
        .after(&[credentials::KEYS, credentials::AUTHORITIES])
}

/// Stands in for what only a running node can tell.
pub fn placeholder_facts(spec: &ClusterSpec, version: Version) -> Facts {
    let v4 = IpAddr::from([192, 0, 2, 1]);
    let v6 = IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, 1]);
    Facts {
        version,
        addresses: families(spec).into_iter().map(|is_v4| if is_v4 { v4 } else { v6 }).collect(),
        etcd_tag: None,
        dns_tag: None,
        token: "000000.0000000000000000".to_owned(),
        ca_hash: format!("sha256:{}", "0".repeat(64)),
        rootless: false,
        cgroup_v1: false,
        extra_sans: Vec::new(),
        etcd_members: None,
    }
}

/// For each of a node's addresses, primary first: whether it is IPv4.
fn families(spec: &ClusterSpec) -> Vec<bool> {
    match spec.networking.ip_family {
        IpFamily::Ipv4 => vec![true],
        IpFamily::Ipv6 => vec![false],
        IpFamily::Dual => {
            let v4_first = matches!(spec.networking.service_subnets.first(), Some(IpNet::V4(_)));
            vec![v4_first, !v4_first]
        }
    }
}

/// A running container's addresses in the cluster's families, primary first.
pub(super) fn addresses(spec: &ClusterSpec, container: &Container) -> Result<Vec<IpAddr>> {
    let address = |is_v4| match is_v4 {
        true => container.ipv4.map(IpAddr::V4).ok_or_else(|| eyre!("it has no IPv4 address")),
        false => container.ipv6.map(IpAddr::V6).ok_or_else(|| eyre!("it has no IPv6 address")),
    };
    families(spec).into_iter().map(address).collect()
}

pub(super) async fn image_version(node: &Node) -> Result<Version> {
    let text = nodes::read_from_image(node, "/kind/version").await?;
    Version::parse(text.trim().trim_start_matches('v'))
        .wrap_err_with(|| format!("/kind/version holds {:?}, which is no version", text.trim()))
}

/// Learns the node's Kubernetes version and what the patches make of it. The node need not run.
pub(super) async fn observe<'a>(cx: &'a Context, node: &Node) -> Result<&'a Effective> {
    let version = image_version(node).await?;
    let facts = placeholder_facts(&cx.spec, version.clone());
    let rendered = kubeadm::render(&cx.spec, cx.node_spec(node.name())?, &facts)?;
    let member = cx.member(node.name())?;
    member.version.fill(version);
    Ok(member.effective.fill(rendered.effective))
}

/// The tag under which a list of images has one, such as `etcd`.
pub(super) fn tag_among(images: &[String], image: &str) -> Option<String> {
    let tag = |reference: &String| {
        let rest = reference.strip_prefix("registry.k8s.io/")?.strip_prefix(image)?;
        rest.strip_prefix(':').map(str::to_owned)
    };
    images.iter().find_map(tag)
}

/// The facts of a running node, for a node image of this version that holds these images.
pub(super) async fn facts(
    cx: &Context,
    name: &str,
    version: &Version,
    images: &[String],
) -> Result<Facts> {
    Ok(Facts {
        version: version.clone(),
        addresses: addresses(&cx.spec, &cx.engine.inspect(cx.node(name)?.id()).await?)?,
        etcd_tag: tag_among(images, "etcd"),
        dns_tag: tag_among(images, DNS_IMAGE),
        token: cx.keys.get()?.token.clone(),
        ca_hash: pki::public_key_hash(&cx.authorities.get()?.cluster.credential.cert)?,
        rootless: cx.engine.facts().rootless,
        cgroup_v1: !cx.engine.facts().cgroup_v2,
        extra_sans: cx.engine.remote_host().map(str::to_owned).into_iter().collect(),
        etcd_members: cx.member(name)?.etcd_members.get().ok().cloned(),
    })
}

async fn configure(cx: &Context, name: &str) -> Result<()> {
    let (node, member) = (cx.node(name)?, cx.member(name)?);
    let facts = facts(cx, name, member.version.get()?, member.preloaded.get()?).await?;
    let same_version = |other: &&str| {
        cx.member(other).and_then(|m| m.version.get()).is_ok_and(|v| *v == facts.version)
    };
    if cx.existing.is_empty() && cx.node_names().find(same_version) == Some(name) {
        kubeadm::warnings(&cx.spec, &facts.version)?.into_iter().for_each(|w| cx.events.warn(w));
    }
    let rendered = kubeadm::render(&cx.spec, cx.node_spec(name)?, &facts)?;
    cx.events.detail(2, format!("kubeadm config of {name}:\n{}", rendered.bootstrap));
    let files = credentials::for_new_node(cx, name, &facts.addresses).await?;
    let mut files =
        files.file(CONFIG, 0o600, rendered.config).file(BOOTSTRAP, 0o600, rendered.bootstrap);
    if let Some(ranges) = cx.pod_ranges_of(name)
        && !nodes::is_mounted(cx.node_spec(name)?, cni::PATH)
    {
        files = files.file(cni::PATH, 0o644, cni::text(ranges, cx.network.get()?.mtu));
    }
    node.write(&files).await
}

/// Runs kubeadm on a node and returns what it printed.
pub(super) async fn run(cx: &Context, name: &str, config: &str, args: &[&str]) -> Result<String> {
    let command = [&["kubeadm"], args, &["--config", config]].concat();
    let output = cx.node(name)?.command(command.iter().copied()).run().await?;
    cx.events.detail(3, format!("{name}: {}\n{}", command.join(" "), output.trim_end()));
    Ok(output)
}

/// Runs `kubeadm init phase`, unless the user's config skips that phase.
pub(super) async fn phase(
    cx: &Context,
    name: &str,
    config: &str,
    phase: &str,
    flags: &[&str],
) -> Result<String> {
    if skips(cx.effective(name)?, phase) {
        return Ok(String::new());
    }
    let args: Vec<_> = ["init", "phase"].into_iter().chain(phase.split('/')).collect();
    run(cx, name, config, &[&args, flags].concat()).await
}

pub(super) fn skips(effective: &Effective, phase: &str) -> bool {
    let parent = phase.split('/').next().unwrap_or(phase);
    effective.skip_phases.iter().any(|skipped| skipped == phase || skipped == parent)
}

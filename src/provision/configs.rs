//! A running node's kubeadm configs.

use std::net::IpAddr;

use semver::Version;

use super::credentials::Authorities;
use super::kubeadm_node::KubeadmNode;
use crate::base::error::{Result, eyre};
use crate::base::script::script;
use crate::base::yaml;
use crate::config::ClusterSpec;
use crate::node::{Files, Node};
use crate::pki;
use crate::render::kubeadm::{self, DNS_IMAGE, Facts, Rendered, families, tag_among};
use crate::render::paths::{BOOTSTRAP, CONFIG};

/// Returns a node's addresses in the cluster's IP families, primary first.
pub async fn addresses(spec: &ClusterSpec, node: &Node) -> Result<Vec<IpAddr>> {
    let container = node.engine().inspect(node.id()).await?;
    let address = |is_v4| match is_v4 {
        true => container.ipv4.map(IpAddr::V4).ok_or_else(|| eyre!("it has no IPv4 address")),
        false => container.ipv6.map(IpAddr::V6).ok_or_else(|| eyre!("it has no IPv6 address")),
    };
    families(spec).into_iter().map(address).collect()
}

/// Returns the facts of a running node, for a node image of this version that holds these images.
pub async fn facts(
    spec: &ClusterSpec,
    node: &Node,
    (version, images): (&Version, &[String]),
    authorities: &Authorities,
    token: String,
) -> Result<Facts> {
    let engine = node.engine();
    Ok(Facts {
        version: version.clone(),
        addresses: addresses(spec, node).await?,
        etcd_tag: tag_among(images, "etcd"),
        dns_tag: tag_among(images, DNS_IMAGE),
        token,
        ca_hash: pki::public_key_hash(&authorities.cluster.credential.cert)?,
        rootless: engine.facts().rootless,
        cgroup_v1: !engine.facts().cgroup_v2,
        fixed_oom_score: fixed_oom_score(node).await?,
        extra_sans: engine.remote_host().map(str::to_owned).into_iter().collect(),
        etcd_members: None,
    })
}

async fn fixed_oom_score(node: &Node) -> Result<Option<i16>> {
    let printed = node.command(script!("fixed-oom-score")).run().await?;
    Ok(printed.lines().next().map(str::parse).transpose()?)
}

pub fn with_configs(files: Files, rendered: Rendered) -> Files {
    files.file(CONFIG, 0o600, rendered.config).file(BOOTSTRAP, 0o600, rendered.bootstrap)
}

/// Gives a node the configs of a changed spec.
pub async fn rewrite(
    spec: &ClusterSpec,
    machine: &KubeadmNode,
    authorities: &Authorities,
) -> Result<()> {
    let rendered =
        kubeadm::render(spec, &machine.spec, &present_facts(spec, machine, authorities).await?)?;
    machine.node.write(&with_configs(Files::new(), rendered)).await
}

/// Returns the facts of a running node, for the version that it has.
pub async fn present_facts(
    spec: &ClusterSpec,
    machine: &KubeadmNode,
    authorities: &Authorities,
) -> Result<Facts> {
    let node = &machine.node;
    let mut facts =
        facts(spec, node, (&machine.version, &[]), authorities, pki::bootstrap_token()).await?;
    // By now the node may hold several tags of an image, so these come from the config that it has.
    for document in yaml::documents(&node.read_from_image(CONFIG).await?)? {
        let tag = |at| document.pointer(at).and_then(|tag| tag.as_str()).map(str::to_owned);
        facts.etcd_tag = facts.etcd_tag.or(tag("/etcd/local/imageTag"));
        facts.dns_tag = facts.dns_tag.or(tag("/dns/imageTag"));
    }
    Ok(facts)
}

//! kube-proxy, CoreDNS, the pod network and storage.
//!
//! The manifests come from kubeadm and the node image while the API server is getting ready.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use super::from_image;
use crate::base::error::Result;
use crate::base::{verbose, yaml};
use crate::config::{ApiProxy, IpFamily};
use crate::provision::control_plane::bind_admins;
use crate::provision::endpoint;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::new_nodes::NewNodes;
use crate::render::addons::{
    config_readers, keep_on_control_planes, printed_by_kubeadm, spread_dns, tune_dns,
};
use crate::render::endpoint::Endpoint;
use crate::render::kubeadm::{DNS_IMAGE, tag_among};
use crate::render::paths::CONFIG;
use crate::render::{registries, zones};

const PROXY: &str = "addon/kube-proxy";
const DNS: &str = "addon/coredns";

pub async fn collect(new: &NewNodes<'_>, first: &KubeadmNode) -> Result<Vec<Value>> {
    let spec = new.spec;
    let effective = &first.effective;
    let mut objects = Vec::new();
    if prints_manifests(first) {
        let printed = async |phase| {
            printed_by_kubeadm(&first.phase_with(CONFIG, phase, &["--print-manifest"]).await?)
        };
        let (mut proxy, mut dns) = tokio::try_join!(printed(PROXY), printed(DNS))?;
        dns.iter_mut().for_each(dns_tuner(new, first)?);
        proxy.iter_mut().for_each(|object| Endpoint { spec, effective }.point_local(object));
        objects = [proxy, dns].concat();
    }
    objects.extend(from_image::objects(spec, &first.node, effective, new.env.events()).await?);
    objects.extend(config_readers());
    objects.extend(registries::hosting(&spec.extras));
    tracing::debug!(target: verbose::ADDONS, "add-ons:\n{}", yaml::to_string(&objects)?);
    Ok(objects)
}

/// An older kubeadm refuses `--print-manifest` together with a config file.
pub fn prints_manifests(machine: &KubeadmNode) -> bool {
    machine.version.minor >= 32
}

pub async fn install(new: &NewNodes<'_>, first: &KubeadmNode, objects: &[Value]) -> Result<()> {
    let api = first.api().await?;
    api.create_missing(objects).await?;
    if prints_manifests(first) {
        return Ok(());
    }
    bind_admins(api).await?;
    tokio::try_join!(first.phase(CONFIG, PROXY), first.phase(CONFIG, DNS))?;
    endpoint::point_objects(new.spec, first).await?;
    if !first.effective.skips(DNS) {
        // In this order, so that the pods of the new Deployment read the new Corefile.
        api.edit::<ConfigMap>("kube-system", "coredns", dns_tuner(new, first)?).await?;
        api.edit::<Deployment>("kube-system", "coredns", dns_tuner(new, first)?).await?;
    }
    Ok(())
}

fn dns_tuner(new: &NewNodes<'_>, first: &KubeadmNode) -> Result<impl Fn(&mut Value)> {
    let networking = &new.spec.networking;
    // Only on our own pod network, over IPv4, is a pod sure to reach the engine's resolver.
    let resolvable = !networking.disable_default_cni && networking.ip_family != IpFamily::Ipv6;
    // With a proxy on each node, nothing may depend on the load balancer.
    let resolvable = resolvable && networking.api_proxy == ApiProxy::Shared;
    let endpoint = resolvable.then_some(first.effective.endpoint.clone());
    let tag = tag_among(new.preloaded.get(first.name())?, DNS_IMAGE);
    Ok(move |object: &mut Value| {
        tune_dns(object, endpoint.as_ref(), tag.as_deref());
        zones::serve(object);
        zones::mount(object);
        match new.spec.spans_engines() {
            true => spread_dns(object),
            false => keep_on_control_planes(object, new.spec, &first.effective),
        }
    })
}

//! kube-proxy, CoreDNS, the pod network and storage.
//!
//! The manifests come from kubeadm and the node image while the API server is getting ready.

use futures::FutureExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::kubeadm::{self, CONFIG};
use super::{Context, Task, balancer, control_plane, endpoint, local_registry, nodes};
use crate::config::{ApiProxy, IpFamily};
use crate::error::{Result, WrapErr};
use crate::kubeadm::Effective;
use crate::node::Node;
use crate::pipeline::Selector::FirstControlPlane;
use crate::yaml;

const MANIFESTS: &str = "addon-manifests";
pub const ADDONS: &str = "addons";

const PROXY: &str = "addon/kube-proxy";
const DNS: &str = "addon/coredns";
pub(super) const CNI: &str = "/kind/manifests/default-cni.yaml";
const STORAGE: &str = "/kind/manifests/default-storage.yaml";

pub fn tasks() -> Vec<Task> {
    vec![
        Task::on(FirstControlPlane, MANIFESTS, "Preparing add-ons", |cx, n| collect(cx, n).boxed())
            .after(&[control_plane::SERVING]),
        Task::once(ADDONS, "Installing add-ons", |cx| install(cx).boxed()).after(&[
            MANIFESTS,
            control_plane::API,
            balancer::BALANCER,
        ]),
    ]
}

async fn collect(cx: &Context, name: &str) -> Result<()> {
    let (node, effective) = (cx.node(name)?, cx.effective(name)?);
    let mut objects = Vec::new();
    if prints_manifests(cx, name)? {
        let printed = async |phase| {
            yaml::documents(&kubeadm::phase(cx, name, CONFIG, phase, &["--print-manifest"]).await?)
        };
        let (mut proxy, mut dns) = tokio::try_join!(printed(PROXY), printed(DNS))?;
        dns.iter_mut().for_each(dns_tuner(cx, name)?);
        proxy.iter_mut().for_each(|object| endpoint::rewrite(cx, effective, object));
        objects = [proxy, dns].concat();
    }
    objects.extend(from_image(cx, node, effective).await?);
    objects.extend(config_readers());
    objects.extend(local_registry::notice(&cx.spec.extras));
    cx.events.detail(5, format!("add-ons:\n{}", yaml::to_string(&objects)?));
    cx.addons.fill(objects);
    Ok(())
}

/// The pod network and storage, as the node's image brings them.
pub(super) async fn from_image(
    cx: &Context,
    node: &Node,
    effective: &Effective,
) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    if !cx.spec.networking.disable_default_cni {
        let manifest = nodes::read_from_image(node, CNI).await?;
        objects.extend(cni(&manifest, effective).wrap_err_with(|| format!("cannot read {CNI}"))?);
    }
    match node.read_text(STORAGE).await? {
        Some(manifest) => {
            let storage =
                yaml::documents(&manifest).wrap_err_with(|| format!("cannot read {STORAGE}"))?;
            // Our image slips a Corefile in here for kind, which cannot adapt kubeadm's.
            objects.extend(
                storage.into_iter().filter(|object| object["metadata"]["name"] != "coredns"),
            );
        }
        None => {
            cx.events.warn("the node image has no storage add-on, so claims get plain host paths");
            objects.push(host_path_class());
        }
    }
    Ok(objects)
}

/// An older kubeadm refuses `--print-manifest` together with a config file.
fn prints_manifests(cx: &Context, name: &str) -> Result<bool> {
    Ok(cx.member(name)?.version.get()?.minor >= 32)
}

async fn install(cx: &Context) -> Result<()> {
    let (api, name) = (cx.api()?, cx.first_control_plane()?);
    api.create_missing(cx.addons.get()?).await?;
    if prints_manifests(cx, name)? {
        return Ok(());
    }
    let phase = |phase| kubeadm::phase(cx, name, CONFIG, phase, &[]);
    tokio::try_join!(phase(PROXY), phase(DNS))?;
    endpoint::converge_objects(cx).await?;
    if !kubeadm::skips(cx.effective(name)?, DNS) {
        // In this order, so that the pods of the new Deployment read the new Corefile.
        api.edit::<ConfigMap>("kube-system", "coredns", dns_tuner(cx, name)?).await?;
        api.edit::<Deployment>("kube-system", "coredns", dns_tuner(cx, name)?).await?;
    }
    Ok(())
}

fn dns_tuner(cx: &Context, name: &str) -> Result<impl Fn(&mut Value) + use<>> {
    let networking = &cx.spec.networking;
    // Only on our own pod network, over IPv4, is a pod sure to reach the engine's resolver.
    let resolvable = !networking.disable_default_cni && networking.ip_family != IpFamily::Ipv6;
    // With a proxy on each node, nothing may depend on the load balancer.
    let resolvable = resolvable && networking.api_proxy == ApiProxy::Shared;
    let endpoint = resolvable.then_some(cx.effective(name)?.endpoint.clone());
    let tag = kubeadm::tag_among(cx.member(name)?.preloaded.get()?, kubeadm::DNS_IMAGE);
    Ok(move |object: &mut Value| tune_dns(object, endpoint.as_ref(), tag.as_deref()))
}

fn tune_dns(object: &mut Value, endpoint: Option<&String>, tag: Option<&str>) {
    if let Some(container) = object.pointer_mut("/spec/template/spec/containers/0") {
        // kubeadm's ten seconds between probes would be ten seconds without DNS.
        container["readinessProbe"]["periodSeconds"] = json!(1);
        container["readinessProbe"]["failureThreshold"] = json!(30);
        // Going straight to the API, CoreDNS need not wait for kube-proxy.
        if let Some((host, port)) = endpoint.and_then(|endpoint| endpoint.rsplit_once(':')) {
            add_env(container, "KUBERNETES_SERVICE_HOST", host.trim_matches(['[', ']']));
            add_env(container, "KUBERNETES_SERVICE_PORT", port);
        }
    }
    fit_corefile(object, tag);
}

/// Drops what a CoreDNS of this tag cannot parse.
pub(super) fn fit_corefile(object: &mut Value, tag: Option<&str>) {
    let version = tag.and_then(|tag| semver::Version::parse(tag.trim_start_matches('v')).ok());
    let lacks_cache_disable =
        version.is_some_and(|version| version < semver::Version::new(1, 10, 0));
    if let (true, Some(Value::String(text))) =
        (lacks_cache_disable, object.pointer_mut("/data/Corefile"))
    {
        *text = text
            .split_inclusive('\n')
            .filter(|line| !line.trim().starts_with("disable "))
            .collect();
    }
}

/// Fills in a CNI manifest as the markers of kind's image contract ask.
fn cni(manifest: &str, effective: &Effective) -> Result<Vec<Value>> {
    let mut text = manifest.to_owned();
    if manifest.contains("would you kindly template this file") {
        let subnets: Vec<_> = effective.pod_subnets.iter().map(ToString::to_string).collect();
        for field in ["{{ .PodSubnet }}", "{{.PodSubnet}}"] {
            text = text.replace(field, &subnets.join(","));
        }
    }
    let mut objects = yaml::documents(&text)?;
    if manifest.contains("would you kindly patch this file") {
        for object in objects.iter_mut().filter(|object| object["kind"] == "DaemonSet") {
            if let Some(container) = object.pointer_mut("/spec/template/spec/containers/0") {
                add_env(container, "CONTROL_PLANE_ENDPOINT", &effective.node_endpoint);
            }
        }
    }
    Ok(objects)
}

fn add_env(container: &mut Value, name: &str, value: &str) {
    let variable = json!({"name": name, "value": value});
    match container["env"].as_array_mut() {
        Some(env) => env.push(variable),
        None => container["env"] = json!([variable]),
    }
}

/// A node may read a pod's ConfigMaps only once the authorizer has seen that pod. The kubelet often
/// asks sooner, and then backs off for more than a second.
fn config_readers() -> [Value; 2] {
    let (version, name) = ("rbac.authorization.k8s.io/v1", "kindrs:add-on-configs");
    let metadata = json!({"name": name, "namespace": "kube-system"});
    let rule = json!({
        "apiGroups": [""],
        "resources": ["configmaps"],
        "resourceNames": ["coredns", "kube-proxy", "kube-root-ca.crt"],
        "verbs": ["get", "list", "watch"],
    });
    [
        json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": [rule]}),
        json!({
            "apiVersion": version,
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"kind": "Role", "name": name},
            "subjects": [{"kind": "Group", "name": "system:nodes"}],
        }),
    ]
}

fn host_path_class() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {
            "name": "standard",
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        },
        "provisioner": "kubernetes.io/host-path",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_old_coredns_loses_the_lines_it_cannot_parse() {
        let corefile = "cache 30 {\n   disable success cluster.local\n}\nloop\n";
        for (tag, expected) in [("v1.8.4", "cache 30 {\n}\nloop\n"), ("v1.12.1", corefile)] {
            let mut object = json!({"data": {"Corefile": corefile}});
            tune_dns(&mut object, None, Some(tag));
            assert_eq!(object["data"]["Corefile"], expected);
        }
    }
}

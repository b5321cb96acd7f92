//! Pointing nodes and add-ons at the place where the spec has the API: the only control plane, the
//! load balancer, or each node's own proxy.

use futures::FutureExt;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use super::containers::API_PORT;
use super::kubeadm::{BOOTSTRAP, CONFIG};
use super::{Context, Task, nodes};
use crate::config::ApiProxy;
use crate::error::Result;
use crate::kubeadm::Effective;
use crate::node::Files;
use crate::pipeline::Selector::Nodes;

const FILES: &str = "endpoint-files";
const KUBELET_LOGIN: &str = "/etc/kubernetes/kubelet.conf";
const SHARED_FILES: [&str; 4] =
    [CONFIG, BOOTSTRAP, "/etc/kubernetes/admin.conf", "/etc/kubernetes/super-admin.conf"];

pub fn tasks() -> Vec<Task> {
    vec![
        Task::on(Nodes, FILES, "Pointing nodes at the API", |cx, n| files(cx, n).boxed()),
        Task::once("endpoint-objects", "Pointing add-ons at the API", |cx| {
            converge_objects(cx).boxed()
        })
        .after(&[FILES]),
    ]
}

/// The first control plane, which is the endpoint of a cluster that began with one.
fn founder(cx: &Context) -> String {
    format!("{}-control-plane", cx.spec.name)
}

/// For what is used from anywhere on the nodes' network.
fn shared(cx: &Context, effective: &Effective, text: &str) -> String {
    text.replace(&format!("{}:{API_PORT}", founder(cx)), &effective.endpoint)
}

/// For what is used from a node's own network.
fn local(cx: &Context, effective: &Effective, text: &str) -> String {
    let text =
        shared(cx, effective, text).replace(&format!("127.0.0.1:{API_PORT}"), &effective.endpoint);
    text.replace(&effective.endpoint, &effective.node_endpoint)
}

/// Whether a move to the load balancer is still to be finished. kubeadm's ConfigMap changes last.
pub async fn is_due(cx: &Context) -> Result<bool> {
    let stored = cx.api()?.get::<ConfigMap>("kube-system", "kubeadm-config").await?;
    let mut texts = stored.and_then(|map| map.data).unwrap_or_default().into_values();
    let effective = cx.effective(cx.first_control_plane()?)?;
    Ok(texts.any(|text| shared(cx, effective, &text) != text))
}

async fn files(cx: &Context, name: &str) -> Result<()> {
    let (node, effective) = (cx.node(name)?, cx.effective(name)?);
    let mut files = Files::new();
    for path in SHARED_FILES.into_iter().chain([KUBELET_LOGIN]) {
        if !nodes::is_mounted(cx.node_spec(name)?, path)
            && let Some(text) = node.read_text(path).await?
        {
            let moved = if path == KUBELET_LOGIN { local } else { shared };
            files = files.file(path, 0o600, moved(cx, effective, &text));
        }
    }
    node.write(&files).await?;
    if cx.is_running(name) {
        node.command(["systemctl", "restart", "kubelet"]).run().await?;
    }
    Ok(())
}

pub async fn converge_objects(cx: &Context) -> Result<()> {
    let (api, effective) = (cx.api()?, cx.effective(cx.first_control_plane()?)?);
    let for_all = |object: &mut Value| each_text(object, &|text| shared(cx, effective, text));
    let for_nodes = |object: &mut Value| rewrite(cx, effective, object);
    api.edit::<ConfigMap>("kube-public", "cluster-info", for_all).await?;
    if api.edit::<ConfigMap>("kube-system", "kube-proxy", for_nodes).await? {
        let proxies = api.list("kube-system", "k8s-app=kube-proxy").await?;
        try_join_all(proxies.iter().map(|pod| api.delete_pod(pod, false))).await?;
    }
    api.edit::<DaemonSet>("kube-system", "kindnet", for_nodes).await?;
    api.edit::<Deployment>("kube-system", "coredns", |object| point_dns(cx, object)).await?;
    api.edit::<ConfigMap>("kube-system", "kubeadm-config", for_all).await.map(drop)
}

/// For an add-on that runs in its node's own network.
pub(super) fn rewrite(cx: &Context, effective: &Effective, object: &mut Value) {
    each_text(object, &|text| local(cx, effective, text));
}

fn each_text(value: &mut Value, change: &impl Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, change)),
        Value::Object(fields) => fields.values_mut().for_each(|field| each_text(field, change)),
        _ => {}
    }
}

/// CoreDNS cannot reach a node's own proxy, so it then goes through the `kubernetes` Service.
fn point_dns(cx: &Context, deployment: &mut Value) {
    let Some(Value::Array(env)) = deployment.pointer_mut("/spec/template/spec/containers/0/env")
    else {
        return;
    };
    if cx.spec.networking.api_proxy == ApiProxy::PerNode {
        env.retain(|variable| {
            !variable["name"].as_str().is_some_and(|name| name.starts_with("KUBERNETES_SERVICE_"))
        });
    }
    for variable in env.iter_mut().filter(|variable| variable["value"] == founder(cx)) {
        variable["value"] = cx.spec.endpoint_host().into();
    }
}

//! Moving everything that talks to the first control plane over to the load balancer.

use futures::FutureExt;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use super::containers::API_PORT;
use super::kubeadm::{BOOTSTRAP, CONFIG};
use super::{Context, Task, nodes};
use crate::error::Result;
use crate::node::Files;
use crate::pipeline::Group;
use crate::pipeline::Selector::Nodes;

const FILES: &str = "endpoint-files";
const KUBELET_LOGIN: &str = "/etc/kubernetes/kubelet.conf";
const NAMING_FILES: [&str; 5] = [
    CONFIG,
    BOOTSTRAP,
    "/etc/kubernetes/admin.conf",
    "/etc/kubernetes/super-admin.conf",
    KUBELET_LOGIN,
];

pub fn tasks() -> Vec<Task> {
    vec![
        Task::on(Nodes, FILES, "Pointing nodes at the load balancer", |cx, n| files(cx, n).boxed()),
        Task::once("endpoint-objects", "Pointing add-ons at the load balancer", |cx| {
            objects(cx).boxed()
        })
        .after(&[FILES]),
    ]
}

/// The old host and the new.
fn hosts(cx: &Context) -> (String, String) {
    (format!("{}-control-plane", cx.spec.name), cx.spec.load_balancer_name())
}

fn moved(cx: &Context, text: &str) -> String {
    let (old, new) = hosts(cx);
    text.replace(&format!("{old}:{API_PORT}"), &format!("{new}:{API_PORT}"))
}

/// Whether the move is still to be finished. kubeadm's ConfigMap is the last thing that it changes.
pub async fn is_due(cx: &Context) -> Result<bool> {
    let stored = cx.api()?.get::<ConfigMap>("kube-system", "kubeadm-config").await?;
    let mut texts = stored.and_then(|map| map.data).unwrap_or_default().into_values();
    let wanted = &cx.effective(cx.first_control_plane()?)?.endpoint;
    // A patch may have chosen the endpoint.
    Ok(wanted.starts_with(&hosts(cx).1) && texts.any(|text| moved(cx, &text) != text))
}

async fn files(cx: &Context, name: &str) -> Result<()> {
    let node = cx.node(name)?;
    let mut files = Files::new();
    for path in NAMING_FILES {
        if !nodes::is_mounted(cx.node_spec(name)?, path)
            && let Some(text) = node.read_text(path).await?
        {
            files = files.file(path, 0o600, moved(cx, &text));
        }
    }
    node.write(&files).await?;
    if [Group::ControlPlane, Group::Worker]
        .into_iter()
        .any(|g| cx.running(g).any(|m| m.name() == name))
    {
        node.command(["systemctl", "restart", "kubelet"]).run().await?;
    }
    Ok(())
}

async fn objects(cx: &Context) -> Result<()> {
    let api = cx.api()?;
    let change = |object: &mut Value| rewrite(cx, object);
    api.edit::<ConfigMap>("kube-public", "cluster-info", change).await?;
    api.edit::<ConfigMap>("kube-system", "kube-proxy", change).await?;
    let proxies = api.list("kube-system", "k8s-app=kube-proxy").await?;
    try_join_all(proxies.iter().map(|pod| api.delete_pod(pod, false))).await?;
    api.edit::<DaemonSet>("kube-system", "kindnet", change).await?;
    api.edit::<Deployment>("kube-system", "coredns", change).await?;
    api.edit::<ConfigMap>("kube-system", "kubeadm-config", change).await.map(drop)
}

fn rewrite(cx: &Context, value: &mut Value) {
    let (old, new) = hosts(cx);
    match value {
        Value::String(text) => *text = moved(cx, text),
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite(cx, item)),
        Value::Object(_) if value["name"] == "KUBERNETES_SERVICE_HOST" && value["value"] == old => {
            value["value"] = new.into();
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| rewrite(cx, field)),
        _ => {}
    }
}

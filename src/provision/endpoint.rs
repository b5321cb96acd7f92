//! Pointing a running cluster's nodes and add-ons at the place where its spec has the API.

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use super::existing::Existing;
use super::kubeadm_node::KubeadmNode;
use crate::base::error::Result;
use crate::config::ClusterSpec;
use crate::node::Files;
use crate::pipeline::Task;
use crate::render::endpoint::Endpoint;
use crate::render::paths::{BOOTSTRAP, CONFIG};

const KUBELET_LOGIN: &str = "/etc/kubernetes/kubelet.conf";
const SHARED_FILES: [&str; 4] =
    [CONFIG, BOOTSTRAP, "/etc/kubernetes/admin.conf", "/etc/kubernetes/super-admin.conf"];

pub async fn point_all(existing: &Existing<'_>) -> Result<()> {
    let names: Vec<_> = existing.machines().iter().map(KubeadmNode::name).collect();
    let task = Task::new("endpoint-files", "Pointing nodes at the API");
    let on_node = async |name: &str| point_files(existing, existing.machine(name)?).await;
    existing.env.each(task, names, on_node).await?;
    let task = Task::new("endpoint-objects", "Pointing add-ons at the API");
    let in_api = async || point_objects(&existing.spec, existing.control_plane().await?).await;
    existing.env.once(task, in_api).await
}

async fn point_files(existing: &Existing<'_>, machine: &KubeadmNode) -> Result<()> {
    let node = &machine.node;
    let endpoint = Endpoint { spec: &existing.spec, effective: &machine.effective };
    let mut files = Files::new();
    for path in SHARED_FILES.into_iter().chain([KUBELET_LOGIN]) {
        if !machine.spec.is_mounted(path)
            && let Some(text) = node.read_text(path).await?
        {
            let moved =
                if path == KUBELET_LOGIN { endpoint.local(&text) } else { endpoint.shared(&text) };
            files = files.file(path, 0o600, moved);
        }
    }
    node.write(&files).await?;
    if existing.is_running(node.name()) {
        node.command(["systemctl", "restart", "kubelet"]).run().await?;
    }
    Ok(())
}

/// Points the add-ons at the API. kubeadm's ConfigMap changes last, and so shows whether this has
/// ended.
pub async fn point_objects(spec: &ClusterSpec, control_plane: &KubeadmNode) -> Result<()> {
    let api = control_plane.api().await?;
    let endpoint = Endpoint { spec, effective: &control_plane.effective };
    let for_all = |object: &mut Value| endpoint.point_shared(object);
    let for_nodes = |object: &mut Value| endpoint.point_local(object);
    api.edit::<ConfigMap>("kube-public", "cluster-info", for_all).await?;
    if api.edit::<ConfigMap>("kube-system", "kube-proxy", for_nodes).await? {
        let proxies = api.list("kube-system", "k8s-app=kube-proxy").await?;
        try_join_all(proxies.iter().map(|pod| api.delete_pod(pod, false))).await?;
    }
    api.edit::<DaemonSet>("kube-system", "kindnet", for_nodes).await?;
    api.edit::<Deployment>("kube-system", "coredns", |object| endpoint.point_dns(object)).await?;
    api.edit::<ConfigMap>("kube-system", "kubeadm-config", for_all).await.map(drop)
}

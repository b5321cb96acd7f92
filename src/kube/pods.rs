//! Taking pods off a node.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde_json::json;

use super::api::{Api, unless_gone};
use super::retry::retry;
use crate::base::error::{Result, WrapErr};

impl Api {
    pub async fn pods_on(&self, node: &str) -> Result<Vec<Pod>> {
        self.select(&format!("spec.nodeName={node}")).await
    }

    /// Returns false if a disruption budget forbids it for now.
    pub async fn evict(&self, pod: &Pod) -> Result<bool> {
        let namespace = pod.namespace().unwrap_or_default();
        let name = pod.name_any();
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": pod.uid()}},
        });
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), &namespace);
        let params = Default::default();
        let evicted = retry(async || {
            let answer = pods
                .create_subresource::<_, serde_json::Value>("eviction", &name, &params, &eviction);
            match answer.await {
                // A conflict means that another pod has its name by now.
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409 | 429) => {
                    Ok(status.code != 429)
                }
                other => other.map(|_| true),
            }
        });
        evicted.await.wrap_err_with(|| format!("cannot evict the pod {namespace}/{name}"))
    }

    /// Deletes a pod. With `at_once`, the object goes without waiting for its kubelet.
    pub async fn delete_pod(&self, pod: &Pod, at_once: bool) -> Result<()> {
        let namespace = pod.namespace().unwrap_or_default();
        let name = pod.name_any();
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), &namespace);
        let params =
            DeleteParams { grace_period_seconds: at_once.then_some(0), ..Default::default() };
        let deleted = retry(async || unless_gone(pods.delete(&name, &params).await));
        deleted.await.wrap_err_with(|| format!("cannot delete the pod {namespace}/{name}"))
    }
}

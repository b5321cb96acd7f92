//! Pointing files and objects at the place where the spec has the API: the only control plane, the
//! load balancer, or each node's own proxy.

use serde_json::Value;

use super::kubeadm::{API_PORT, Effective};
use super::texts::edit_texts;
use crate::config::{ApiProxy, ClusterSpec};

pub struct Endpoint<'a> {
    pub spec: &'a ClusterSpec,
    pub effective: &'a Effective,
}

impl Endpoint<'_> {
    /// Returns the endpoint of a cluster that began with one control plane.
    fn original_host(&self) -> String {
        format!("{}-control-plane", self.spec.name)
    }

    /// Rewrites the endpoint in a text that is used from anywhere on the nodes' network.
    pub fn shared(&self, text: &str) -> String {
        text.replace(&format!("{}:{API_PORT}", self.original_host()), &self.effective.endpoint)
    }

    /// Rewrites the endpoint in a text that is used from a node's own network.
    pub fn local(&self, text: &str) -> String {
        let Effective { endpoint, node_endpoint, .. } = self.effective;
        let text = self.shared(text).replace(&format!("127.0.0.1:{API_PORT}"), endpoint);
        text.replace(endpoint, node_endpoint)
    }

    pub fn point_shared(&self, object: &mut Value) {
        edit_texts(object, &|text| Some(self.shared(text)));
    }

    pub fn point_local(&self, object: &mut Value) {
        edit_texts(object, &|text| Some(self.local(text)));
    }

    /// CoreDNS cannot reach a node's own proxy, so it then goes through the `kubernetes` Service.
    pub fn point_dns(&self, deployment: &mut Value) {
        let Some(Value::Array(env)) =
            deployment.pointer_mut("/spec/template/spec/containers/0/env")
        else {
            return;
        };
        if self.spec.networking.api_proxy == ApiProxy::PerNode {
            env.retain(|variable| {
                !variable["name"]
                    .as_str()
                    .is_some_and(|name| name.starts_with("KUBERNETES_SERVICE_"))
            });
        }
        for variable in env.iter_mut().filter(|variable| variable["value"] == self.original_host())
        {
            variable["value"] = self.spec.endpoint_host().into();
        }
    }
}

//! The documents before any patch.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use askama::Template;
use serde_json::Value;

use super::facts::Facts;
use super::kind::Kind;
use crate::base::error::{Result, eyre};
use crate::base::{deadline, yaml};
use crate::config::{ClusterSpec, IpFamily, KubeProxyMode, NodeSpec, Role};

pub const API_PORT: u16 = 6443;
pub const CRI_SOCKET: &str = "unix:///run/containerd/containerd.sock";

#[derive(Template)]
#[template(path = "kubeadm/document.yml", escape = "none")]
struct Document<'a> {
    kind: Kind,
    spec: &'a ClusterSpec,
    node: &'a NodeSpec,
    facts: &'a Facts,
    address: IpAddr,
    gates: BTreeMap<String, bool>,
}

impl Document<'_> {
    fn endpoint(&self) -> String {
        format!("{}:{API_PORT}", self.spec.endpoint_host())
    }

    /// Returns one of Kubernetes' own time limits, if this host has been declared slow.
    fn stretched(&self, secs: u64) -> Option<String> {
        (deadline::scale() > 1.0).then(|| format!("{}s", deadline::secs(secs).as_secs()))
    }

    /// The controller manager and the scheduler exit when they cannot renew their lease in time.
    fn lease(&self) -> Option<(String, String)> {
        self.stretched(15).zip(self.stretched(10))
    }

    fn is_ipv6(&self) -> bool {
        self.spec.networking.ip_family == IpFamily::Ipv6
    }
}

/// Returns one document, without its `kind` and `apiVersion`.
pub fn render(kind: Kind, spec: &ClusterSpec, node: &NodeSpec, facts: &Facts) -> Result<Value> {
    let address = *facts.addresses.first().ok_or_else(|| eyre!("{} has no address", node.name))?;
    let mut gates = spec.feature_gates.clone();
    if facts.rootless {
        gates.entry("KubeletInUserNamespace".to_owned()).or_insert(true);
    }
    let text = Document { kind, spec, node, facts, address, gates }.render()?;
    yaml::documents(&text)?.pop().ok_or_else(|| eyre!("the {} template is empty", kind.name()))
}

/// Returns the names under which clients reach the API. The load balancer's lets the cluster grow one.
pub fn subject_names(spec: &ClusterSpec, facts: &Facts) -> Vec<String> {
    let address = spec.networking.api_server_address.to_string();
    let names =
        ["localhost".to_owned(), address, "127.0.0.1".to_owned(), spec.load_balancer_name()];
    names.into_iter().chain(facts.extra_sans.iter().cloned()).collect()
}

/// Formats `key=value,key=value`, as Kubernetes' flags take a map.
pub fn pairs(map: &BTreeMap<String, impl Display>) -> String {
    map.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

pub fn commas(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

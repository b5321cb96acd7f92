//! The labels and taints that a spec gives its nodes. Those that others have set are left alone.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, Taint};
use semver::Version;
use serde_json::{Value, json};

use super::kubeadm::{self, Effective};
use crate::base::error::Result;
use crate::config::{ClusterSpec, NodeSpec, Role};

/// The key of the label and of the taint that kubeadm gives a control plane.
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Default, PartialEq)]
pub struct Marks {
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
}

/// Returns the labels that a kubelet may not give itself.
pub fn role_labels(
    spec: &ClusterSpec,
    node: &NodeSpec,
    effective: &Effective,
) -> BTreeMap<String, String> {
    let mut keys = Vec::new();
    if node.role == Role::ControlPlane && !effective.skips("mark-control-plane") {
        keys.push(CONTROL_PLANE);
        if spec.nodes.len() > 1 && !node.schedulable {
            keys.push("node.kubernetes.io/exclude-from-external-load-balancers");
        }
    }
    let etcd = (node.role == Role::Etcd).then_some(("node-role.kubernetes.io/etcd", "true"));
    keys.into_iter()
        .map(|key| (key, ""))
        .chain(etcd)
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

pub fn of(spec: &ClusterSpec, node: &NodeSpec, version: &Version) -> Result<Marks> {
    let effective = kubeadm::effective(spec, node, version)?;
    let mut labels = node.all_labels();
    labels.extend(role_labels(spec, node, &effective));
    Ok(Marks { labels, taints: serde_json::from_value(effective.taints.into())? })
}

/// Returns the merge patch that takes a Node from one set to another.
pub fn patch(was: &Marks, is: &Marks, node: &Node) -> Value {
    let dropped = was.labels.keys().map(|key| (key, None));
    let labels: BTreeMap<_, _> =
        dropped.chain(is.labels.iter().map(|(k, v)| (k, Some(v)))).collect();
    let among = |list: &[Taint], taint: &Taint| {
        list.iter().any(|other| (&other.key, &other.effect) == (&taint.key, &taint.effect))
    };
    // A taint that both have stays as the user left it.
    let leaving: Vec<_> = was.taints.iter().filter(|t| !is.taints.contains(t)).cloned().collect();
    let coming: Vec<_> = is.taints.iter().filter(|t| !was.taints.contains(t)).cloned().collect();
    let mut taints = node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default();
    taints.retain(|taint| !among(&leaving, taint) && !among(&coming, taint));
    taints.extend(coming);
    json!({"metadata": {"labels": labels}, "spec": {"taints": taints}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_spec_set_is_taken_away() {
        let taint =
            |key: &str| Taint { key: key.into(), effect: "NoSchedule".into(), ..Taint::default() };
        let marks = |label: &str, key| Marks {
            labels: [(label.into(), "1".into())].into(),
            taints: vec![taint(key)],
        };
        let node = json!({"spec": {"taints": [taint("old"), taint("theirs")]}});
        assert_eq!(
            patch(&marks("a", "old"), &marks("b", "new"), &serde_json::from_value(node).unwrap()),
            json!({
                "metadata": {"labels": {"a": null, "b": "1"}},
                "spec": {"taints": [taint("theirs"), taint("new")]},
            })
        );
    }
}

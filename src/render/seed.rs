//! The objects that Kubernetes writes into every new cluster, one request at a time.
//!
//! It makes any that it misses. So a seed that arrives late or in part costs only time.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";
const ACCOUNTS: &str = "serviceaccounts";
const BINDINGS: &str = "clusterrolebindings";

/// Where the API has each resource, and its directory in etcd. None of them holds a key, a token,
/// an address or the cluster's name.
pub const RESOURCES: [(&str, &str); 9] = [
    (RBAC, "clusterroles"),
    (RBAC, BINDINGS),
    (RBAC, "roles"),
    (RBAC, "rolebindings"),
    (FLOW_CONTROL, "flowschemas"),
    (FLOW_CONTROL, "prioritylevelconfigurations"),
    ("/apis/scheduling.k8s.io/v1", "priorityclasses"),
    ("/apis/apiregistration.k8s.io/v1", "apiregistration.k8s.io/apiservices"),
    ("/api/v1/namespaces/kube-system", ACCOUNTS),
];

/// How the field managers of Kubernetes' own components begin.
const BUILT_IN_WRITERS: [&str; 3] =
    ["kube-apiserver", "api-priority-and-fairness-", "clusterrole-aggregation-controller"];

/// Objects by their directory in etcd.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub struct Seed(BTreeMap<String, Vec<Value>>);

impl Seed {
    /// Takes the built-in objects from the API's lists, which come with their directories.
    pub fn select(lists: &BTreeMap<&str, Value>) -> Self {
        let bindings = lists.get(BINDINGS).into_iter().flat_map(|list| items(&list["items"]));
        let subjects = bindings.filter(|b| is_built_in(b)).flat_map(|b| items(&b["subjects"]));
        let accounts: BTreeSet<_> = subjects
            .filter(|subject| subject["kind"] == "ServiceAccount")
            .filter_map(|subject| subject["name"].as_str())
            .collect();
        // A controller's account has no fields, and so no writer.
        let is_controllers = |account: &Value| {
            writers(account).next().is_none()
                && account["metadata"]["name"].as_str().is_some_and(|name| accounts.contains(name))
        };
        let select = |(directory, list): (&&str, &Value)| {
            let is_kept = |object: &&Value| match *directory {
                ACCOUNTS => is_controllers(object),
                _ => is_built_in(object),
            };
            let objects = items(&list["items"]).filter(is_kept).map(|item| template(list, item));
            ((*directory).to_owned(), objects.collect())
        };
        Self(lists.iter().map(select).collect())
    }

    /// etcd's keys and values for a cluster made at `now`, with new UIDs.
    ///
    /// Each batch becomes one revision. A watch may resume at any revision, so no batch has two
    /// objects of one resource.
    pub fn batches(self, now: &str, mut uid: impl FnMut() -> String) -> Vec<Vec<(String, String)>> {
        let mut batches = vec![Vec::new(); self.0.values().map(Vec::len).max().unwrap_or(0)];
        for (directory, objects) in self.0 {
            for (mut object, batch) in objects.into_iter().zip(&mut batches) {
                set_times(&mut object, now);
                object["metadata"]["uid"] = uid().into();
                let names = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
                let path = Vec::from_iter(names.into_iter().flatten()).join("/");
                batch.push((format!("/registry/{directory}/{path}"), object.to_string()));
            }
        }
        batches
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn writers(object: &Value) -> impl Iterator<Item = &str> {
    items(&object["metadata"]["managedFields"]).map(|entry| entry["manager"].as_str().unwrap_or(""))
}

fn is_built_in(object: &Value) -> bool {
    let is_own = |writer: &str| BUILT_IN_WRITERS.iter().any(|own| writer.starts_with(own));
    writers(object).next().is_some() && writers(object).all(is_own)
}

/// A list's item, as an object that belongs to no cluster.
fn template(list: &Value, item: &Value) -> Value {
    let mut object = item.clone();
    object["apiVersion"] = list["apiVersion"].clone();
    object["kind"] = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).into();
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|field, _| field != "uid" && field != "resourceVersion");
    }
    set_times(&mut object, "");
    object
}

fn set_times(object: &mut Value, time: &str) {
    object["metadata"]["creationTimestamp"] = time.into();
    for (list, field) in
        [("/metadata/managedFields", "time"), ("/status/conditions", "lastTransitionTime")]
    {
        let entries = object.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        entries.filter_map(|entry| entry.get_mut(field)).for_each(|old| *old = time.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(name: &str, writers: &[&str]) -> Value {
        let fields: Value = writers.iter().map(|w| json!({"manager": w, "time": "old"})).collect();
        json!({"metadata": {
            "name": name, "uid": "old", "resourceVersion": "old", "creationTimestamp": "old",
            "managedFields": fields,
        }})
    }

    fn batches() -> Vec<Vec<(String, String)>> {
        let binding = |name: &str, writers| {
            let mut binding = object(name, writers);
            binding["subjects"] = json!([{"kind": "ServiceAccount", "name": name}]);
            binding["status"] = json!({"conditions": [{"lastTransitionTime": "old"}]});
            binding
        };
        let account = |name, writers| {
            let mut account = object(name, writers);
            account["metadata"]["namespace"] = "kube-system".into();
            account
        };
        let bindings = json!({"apiVersion": "rbac/v1", "kind": "ClusterRoleBindingList", "items": [
            binding("job", &["kube-apiserver"]),
            binding("ttl", &["kube-apiserver"]),
            binding("edited", &["kube-apiserver", "kubectl-edit"]),
            binding("added", &["kubeadm"]),
            binding("unknown", &[]),
        ]});
        let accounts = json!({"apiVersion": "v1", "kind": "ServiceAccountList", "items": [
            account("job", &[]), account("ttl", &["kubectl-annotate"]), account("added", &[]),
        ]});
        let mut uids = 0..;
        Seed::select(&[(BINDINGS, bindings), (ACCOUNTS, accounts)].into())
            .batches("now", || uids.next().unwrap().to_string())
    }

    #[test]
    fn only_what_kubernetes_alone_wrote_is_kept_and_a_revision_has_one_of_a_kind() {
        let keys = batches().into_iter().map(|b| Vec::from_iter(b.into_iter().map(|(key, _)| key)));
        assert_eq!(
            Vec::from_iter(keys),
            [
                vec![
                    "/registry/clusterrolebindings/job",
                    "/registry/serviceaccounts/kube-system/job"
                ],
                vec!["/registry/clusterrolebindings/ttl"],
            ]
        );
    }

    #[test]
    fn nothing_of_the_first_clusters_identity_or_age_is_left() {
        let values: Vec<_> = batches().into_iter().flatten().map(|(_, value)| value).collect();
        assert!(!values.concat().contains("old"), "{values:?}");
        let objects: Vec<Value> = values.iter().map(|v| serde_json::from_str(v).unwrap()).collect();
        let uids: BTreeSet<_> = objects.iter().map(|o| o["metadata"]["uid"].as_str()).collect();
        assert_eq!(uids.len(), 3);
        assert_eq!(objects[0]["kind"], "ClusterRoleBinding");
        assert_eq!(objects[0]["metadata"]["creationTimestamp"], "now");
    }
}

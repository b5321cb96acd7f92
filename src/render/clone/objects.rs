//! A cluster's objects, as etcd stores them, with their references to nodes leading to a clone's.
//!
//! This happens before any API server runs. So it changes fields that are immutable, no webhook has a
//! say, and no kubelet ever sees its pods on another node. A text that only equals a node's name stays.

use serde_json::Value;

use super::names::Names;
use super::references::{self, Reference};
use crate::base::error::{Result, bail};
use crate::base::protobuf::{self, Message};
use crate::base::yaml;
use crate::render::components::CONTROLLERS;
use crate::render::stored::{OBJECT, PROTOBUF, edit_json, is_encrypted, split_key};
use crate::render::texts::{edit_text, edit_texts};
use crate::render::volumes;

const HOSTNAME: &str = "kubernetes.io/hostname";
/// The annotations whose value is a node.
const ANNOTATIONS: [&str; 3] =
    ["volume.kubernetes.io/selected-node", volumes::NODE, "kindrs.io/announcer"];
/// The variables by which add-ons are told where the API is.
const VARIABLES: [&str; 2] = ["KUBERNETES_SERVICE_HOST", "CONTROL_PLANE_ENDPOINT"];
/// The fields of custom objects whose keys are the user's own words.
const FREE_MAPS: [&str; 8] = [
    "labels",
    "annotations",
    "matchLabels",
    "nodeSelector",
    "data",
    "options",
    "parameters",
    "volumeAttributes",
];
const KUBEADM_CONFIG: &str = "kube-system/kubeadm-config";
/// The ConfigMaps that say where the API is.
const ENDPOINT_CONFIGS: [&str; 3] =
    ["kube-system/kube-proxy", KUBEADM_CONFIG, "kube-public/cluster-info"];

pub struct Renaming<'a> {
    names: &'a Names,
    /// The clone's name, as its kubeadm config has it.
    cluster_name: Value,
    /// The labels by which a node is selected by its name.
    labels: Vec<String>,
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap_or_default()
}

/// Applies `change` to the bytes as text, and keeps them if it returns `None`.
fn changed(bytes: &[u8], change: impl Fn(&str) -> Option<String>) -> Vec<u8> {
    change(text(bytes)).map_or_else(|| bytes.into(), Vec::from)
}

impl<'a> Renaming<'a> {
    pub fn new(names: &'a Names, cluster_name: Value) -> Self {
        Self { names, cluster_name, labels: vec![HOSTNAME.to_owned()] }
    }

    /// Learns from a CSINode by which labels its drivers know a node. They will report the new name.
    pub fn learn_topology(&mut self, csi_node: &[u8]) {
        let message = csi_node.strip_prefix(PROTOBUF).unwrap_or_default();
        let keys = protobuf::find(message, &[OBJECT, 2, 1, 3]);
        self.labels.extend(keys.into_iter().map(|key| text(key).to_owned()));
    }

    /// Returns the key and value for the clone, or `None` if the clone must not have the object.
    pub fn apply(&self, key: &str, value: Vec<u8>) -> Result<Option<(String, Vec<u8>)>> {
        let Some((resource, rest)) = split_key(key) else { return Ok(None) };
        if is_runtime_state(resource, rest, &value) {
            return Ok(None);
        }
        let is_endpoint_config = resource == "configmaps" && ENDPOINT_CONFIGS.contains(&rest);
        if is_encrypted(&value) {
            if is_endpoint_config || matches!(resource, "minions" | "pods" | "persistentvolumes") {
                bail!("{key} is encrypted, so the names in it cannot be changed");
            }
            return Ok(Some((key.into(), value)));
        }
        let mut stands_for_node = matches!(resource, "minions" | "csinodes");
        let value = match value.strip_prefix(PROTOBUF) {
            Some(message) => {
                let change = |object: &[u8]| {
                    Some(match is_endpoint_config {
                        true => self.in_endpoint_config(object, rest == KUBEADM_CONFIG),
                        false => self.in_object(resource, object),
                    })
                };
                [PROTOBUF, &protobuf::edit(message, &[OBJECT], &change)].concat()
            }
            None => edit_json(&value, |object| {
                stands_for_node |= is_named_after_its_node(object);
                if let Some(name) = object.pointer_mut("/metadata/name").filter(|_| stands_for_node)
                {
                    edit_text(name, |name| self.names.node(name));
                }
                self.in_json("", object);
            }),
        };
        let (directory, name) = key.rsplit_once('/').unwrap_or_default();
        let renamed = self.names.node(name).filter(|_| stands_for_node);
        Ok(Some((format!("{directory}/{}", renamed.as_deref().unwrap_or(name)), value)))
    }

    fn in_object(&self, resource: &str, object: &[u8]) -> Vec<u8> {
        let edit = |object: Vec<u8>, (path, reference): (Vec<u64>, Reference)| {
            protobuf::edit(&object, &path, &|content| self.follow(reference, content))
        };
        references::places(resource).into_iter().fold(object.into(), edit)
    }

    /// Returns a field's content for the clone, or `None` to drop the field.
    fn follow(&self, reference: Reference, content: &[u8]) -> Option<Vec<u8>> {
        let node = |name: &str| self.names.node(name);
        // Each of the messages here says in its first field what the others mean.
        let key = text(protobuf::find(content, &[1]).first().copied().unwrap_or_default());
        let within = |field, change: &dyn Fn(&str) -> Option<String>| {
            protobuf::edit(content, &[field], &|value| Some(changed(value, change)))
        };
        Some(match reference {
            Reference::Report => return None,
            Reference::Name => changed(content, node),
            Reference::ProviderId => changed(content, |id| self.names.provider(id)),
            Reference::Label(field) if self.is_node_label(key) => within(field, &node),
            Reference::Field if key == "metadata.name" => within(3, &node),
            Reference::Annotation if ANNOTATIONS.contains(&key) => within(2, &node),
            Reference::Object => within(3, &|name| self.of_kind(key, name)),
            Reference::Variable if VARIABLES.contains(&key) => {
                within(2, &|address| self.names.host(address))
            }
            Reference::Rule
                if is_for_nodes(protobuf::find(content, &[3]).into_iter().map(text)) =>
            {
                within(4, &node)
            }
            Reference::Json => edit_json(content, |object| self.in_json("", object)),
            _ => content.into(),
        })
    }

    fn is_node_label(&self, key: &str) -> bool {
        self.labels.iter().any(|label| label == key)
    }

    fn of_kind(&self, kind: &str, name: &str) -> Option<String> {
        match kind {
            "Node" => self.names.node(name),
            "User" => self.names.user(name),
            _ => None,
        }
    }

    /// Custom objects have no schema here, so this goes by Kubernetes' conventions. `parent` is the
    /// name of the field that holds the value.
    fn in_json(&self, parent: &str, value: &mut Value) {
        let fields = match value {
            Value::Array(items) => {
                return items.iter_mut().for_each(|item| self.in_json(parent, item));
            }
            Value::Object(fields) => fields,
            _ => return,
        };
        let [kind, key, name] = ["kind", "key", "name"]
            .map(|field| fields.get(field).and_then(Value::as_str).unwrap_or_default().to_owned());
        let selects_nodes =
            self.is_node_label(&key) || (parent == "matchFields" && key == "metadata.name");
        let node = |name: &str| self.names.node(name);
        for (field, value) in fields {
            match field.as_str() {
                key if self.is_node_label(key) || ANNOTATIONS.contains(&key) => {
                    edit_text(value, node);
                }
                _ if FREE_MAPS.contains(&parent) && value.is_string() => {}
                "nodeName" | "node" if value.is_string() => edit_text(value, node),
                "providerID" => edit_text(value, |id| self.names.provider(id)),
                "values" if selects_nodes => edit_texts(value, &node),
                "value" if VARIABLES.contains(&name.as_str()) => {
                    edit_text(value, |address| self.names.host(address));
                }
                "name" if value.is_string() => edit_text(value, |name| self.of_kind(&kind, name)),
                _ => self.in_json(field, value),
            }
        }
    }

    fn in_endpoint_config(&self, config_map: &[u8], is_kubeadms: bool) -> Vec<u8> {
        let change = |value: &str| {
            let value = self.names.in_urls(value);
            is_kubeadms.then(|| self.in_cluster_configuration(&value)).flatten().or(Some(value))
        };
        protobuf::edit(config_map, &[2, 2], &|value| Some(changed(value, change)))
    }

    /// Renames the cluster and its hosts in a ClusterConfiguration. Returns `None` for any other text.
    fn in_cluster_configuration(&self, text: &str) -> Option<String> {
        let mut config = yaml::documents(text).ok()?.pop()?;
        (config.get("kind")? == "ClusterConfiguration").then_some(())?;
        config["clusterName"] = self.cluster_name.clone();
        let hosts = [
            "/controlPlaneEndpoint",
            "/apiServer/certSANs",
            "/etcd/local/serverCertSANs",
            "/etcd/local/peerCertSANs",
        ];
        for place in hosts {
            if let Some(value) = config.pointer_mut(place) {
                edit_texts(value, &|host| self.names.host(host));
            }
        }
        yaml::to_string(&config).ok()
    }
}

fn is_for_nodes<'a>(mut resources: impl Iterator<Item = &'a str>) -> bool {
    resources.any(|resource| resource.split('/').next() == Some("nodes"))
}

/// Returns whether an object, such as a CiliumNode, has its node's name.
fn is_named_after_its_node(object: &Value) -> bool {
    let metadata = &object["metadata"];
    let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    object["kind"].as_str().is_some_and(|kind| kind.ends_with("Node"))
        || owners.any(|owner| owner["kind"] == "Node" && owner["name"] == metadata["name"])
}

/// Returns whether an object only records the state or address of the original's processes.
fn is_runtime_state(resource: &str, rest: &str, value: &[u8]) -> bool {
    match (resource, rest.split_once('/').unwrap_or_default()) {
        ("events" | "masterleases" | "peerserverleases", _) => true,
        ("leases", ("kube-node-lease", _)) => true,
        ("leases", ("kube-system", name)) => {
            CONTROLLERS.contains(&name) || name.starts_with("apiserver-")
        }
        ("endpointslices" | "services/endpoints", ("default", "kubernetes")) => true,
        // Each kubelet makes these for its static pods.
        ("pods", _) => {
            let message = value.strip_prefix(PROTOBUF).unwrap_or_default();
            let annotations = protobuf::find(message, &[OBJECT, 1, 12]).into_iter();
            let mut annotations = annotations.filter_map(Message::parse);
            annotations.any(|entry| entry.bytes(1) == b"kubernetes.io/config.mirror")
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::protobuf::encode;
    use crate::render::stored::object;

    const OLD: &str = "kind-control-plane";
    const NEW: &str = "my-kind-control-plane";

    fn apply(key: &str, value: &[u8]) -> Result<Option<(String, Vec<u8>)>> {
        let names = Names::for_tests();
        Renaming::new(&names, "my-kind".into()).apply(&format!("/registry/{key}"), value.into())
    }

    fn value(key: &str, value: &[u8]) -> Vec<u8> {
        let (new_key, value) = apply(key, value).unwrap().unwrap();
        assert_eq!(new_key, format!("/registry/{key}"));
        value
    }

    fn pair(key: &str, field: u64, value: &str) -> Vec<u8> {
        [encode(1, key.as_bytes()), encode(field, value.as_bytes())].concat()
    }

    #[test]
    fn references_to_nodes_change_and_namesakes_do_not() {
        let set = |node: &str| {
            object(&[
                (&[1, 1], OLD.as_bytes()),
                (&[1, 11], &pair("app", 2, OLD)),
                (&[1, 13], &pair("Deployment", 3, OLD)),
                (&[1, 13], &pair("Node", 3, node)),
                (&[2, 3, 2, 10], node.as_bytes()),
                (&[2, 3, 2, 7], &pair(HOSTNAME, 2, node)),
                (&[2, 3, 2, 7], &pair("pool", 2, OLD)),
                (&[2, 3, 2, 18, 1, 1, 1, 2], &pair("metadata.name", 3, node)),
                (&[2, 3, 2, 2, 1], OLD.as_bytes()),
                (&[2, 3, 2, 2, 7], &pair("QUEUE", 2, OLD)),
                (&[2, 3, 2, 2, 7], &pair("CONTROL_PLANE_ENDPOINT", 2, &format!("{node}:6443"))),
            ])
        };
        assert_eq!(value(&format!("statefulsets/a/{OLD}"), &set(OLD)), set(NEW));
        let data = object(&[(&[1, 1], OLD.as_bytes()), (&[2, 2], OLD.as_bytes())]);
        for resource in ["configmaps", "secrets", "services/specs"] {
            assert_eq!(value(&format!("{resource}/a/{OLD}"), &data), data);
        }
    }

    #[test]
    fn custom_objects_go_by_the_conventions() {
        let thing = |node: &str| {
            let spec = json!({
                "nodeName": node, "target": OLD, "script": "a && b",
                "nodeSelector": {HOSTNAME: node, "pool": OLD},
                "refs": [{"kind": "Node", "name": node}, {"kind": "Service", "name": OLD}],
                "matchExpressions": [{"key": HOSTNAME, "values": [node]}, {"key": "a", "values": [OLD]}],
            });
            let thing = json!({"metadata": {"name": OLD, "labels": {"node": OLD}}, "spec": spec});
            thing.to_string().replace('&', "\\u0026").into_bytes()
        };
        assert_eq!(value(&format!("own.dev/things/a/{OLD}"), &thing(OLD)), thing(NEW));
        let twin = |name| json!({"kind": "CiliumNode", "metadata": {"name": name}}).to_string();
        assert_eq!(
            apply(&format!("cilium.io/ciliumnodes/{OLD}"), twin(OLD).as_bytes()).unwrap(),
            Some((format!("/registry/cilium.io/ciliumnodes/{NEW}"), twin(NEW).into()))
        );
    }

    #[test]
    fn the_cluster_gets_its_name_however_the_old_one_is_spelled() {
        for name in ["kind", "\"kind\"", "'grandparent'"] {
            let old = format!(
                "kind: ClusterConfiguration\nclusterName: {name}\ncontrolPlaneEndpoint: {OLD}:6443"
            );
            let key = "configmaps/kube-system/kubeadm-config";
            let new = value(key, &object(&[(&[2, 2], old.as_bytes())]));
            let new = text(protobuf::find(&new[PROTOBUF.len()..], &[OBJECT, 2, 2])[0]);
            let new = yaml::documents(new).unwrap().remove(0);
            assert_eq!(new["clusterName"], "my-kind");
            assert_eq!(new["controlPlaneEndpoint"], format!("{NEW}:6443"));
        }
        let proxy =
            |host| object(&[(&[2, 2], format!("server: https://{host}:6443\n").as_bytes())]);
        assert_eq!(value("configmaps/kube-system/kube-proxy", &proxy(OLD)), proxy(NEW));
    }

    #[test]
    fn a_node_gets_its_new_key_and_loses_its_reports() {
        let old =
            object(&[(&[1, 1], OLD.as_bytes()), (&[3, 5, 2], b"172.18.0.2"), (&[3, 1, 1], b"cpu")]);
        let new = object(&[(&[1, 1], NEW.as_bytes()), (&[3], b""), (&[3, 1, 1], b"cpu")]);
        assert_eq!(
            apply(&format!("minions/{OLD}"), &old).unwrap(),
            Some((format!("/registry/minions/{NEW}"), new))
        );
    }

    #[test]
    fn what_would_lead_to_the_original_is_dropped_or_refused() {
        let mirror = object(&[(&[1, 12, 1], b"kubernetes.io/config.mirror")]);
        for key in [
            "masterleases/172.18.0.2",
            "services/endpoints/default/kubernetes",
            &format!("pods/kube-system/etcd-{OLD}"),
        ] {
            assert_eq!(apply(key, &mirror).unwrap(), None, "{key}");
        }
        assert!(apply("leases/a/mine", &mirror).unwrap().is_some());
        assert!(apply("configmaps/kube-system/kube-proxy", b"k8s:enc:aescbc").is_err());
        assert_eq!(value("secrets/a/b", b"k8s:enc:aescbc"), b"k8s:enc:aescbc");
    }
}

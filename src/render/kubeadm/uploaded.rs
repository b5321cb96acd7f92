//! Finding edits to the ConfigMaps `kubeadm-config` and `kubelet-config`.

use serde_json::{Value, json};

use super::args;
use super::facts::Facts;
use super::kind::Kind;
use super::rendered::render;
use super::uploaded_edits::UploadedEdits;
use crate::base::error::Result;
use crate::base::yaml;
use crate::config::{ClusterSpec, Role};
use crate::render::edits;

/// The two documents as the cluster has them. Either may have been deleted.
pub struct Uploaded {
    pub cluster: Option<Value>,
    pub kubelet: Option<Value>,
    /// An unedited KubeletConfiguration with the defaults that kubeadm fills in.
    pub defaulted_kubelet: Value,
}

/// Returns what kubeadm fills in before it uploads a ClusterConfiguration.
fn cluster_defaults() -> Value {
    json!({
        "apiServer": {"timeoutForControlPlane": "4m0s"},
        "caCertificateValidityPeriod": "87600h0m0s",
        "certificateValidityPeriod": "8760h0m0s",
        "certificatesDir": "/etc/kubernetes/pki",
        "encryptionAlgorithm": "RSA-2048",
        "etcd": {"local": {"dataDir": "/var/lib/etcd"}},
        "imageRepository": "registry.k8s.io",
        "networking": {"dnsDomain": "cluster.local"},
    })
}

/// Removes the fields that follow from the version or from the nodes.
fn comparable(mut document: Value) -> Result<Value> {
    let following = [
        ("", "apiVersion"),
        ("", "kubernetesVersion"),
        ("", "containerRuntimeEndpoint"),
        ("/dns", "imageTag"),
        ("/etcd/local", "imageTag"),
    ];
    for (section, field) in following {
        if let Some(Value::Object(fields)) = document.pointer_mut(section) {
            fields.shift_remove(field);
        }
    }
    args::to_maps(&mut document)?;
    // kubeadm leaves out an empty list.
    for (section, field) in args::PLACES.iter().filter_map(|place| place.rsplit_once('/')) {
        if let Some(Value::Object(fields)) = document.pointer_mut(section) {
            fields.retain(|name, value| name != field || *value != json!({}));
        }
    }
    Ok(document)
}

impl UploadedEdits {
    /// Finds the edits in the uploaded documents. `facts` must describe a control plane.
    pub fn find(spec: &ClusterSpec, facts: &Facts, uploaded: Uploaded) -> Result<Self> {
        let mut clusters = Vec::new();
        let mut kubelets = vec![comparable(uploaded.defaulted_kubelet)?];
        // Any control plane may have been the last to upload them.
        for node in spec.control_planes() {
            for document in yaml::documents(&render(spec, node, facts)?.config)? {
                if document["kind"] == Kind::Kubelet.name() {
                    kubelets.push(comparable(document)?);
                } else if document["kind"] == Kind::Cluster.name() {
                    let plain = comparable(document)?;
                    let mut defaulted = cluster_defaults();
                    json_patch::merge(&mut defaulted, &plain);
                    clusters.extend([plain, defaulted]);
                }
            }
        }
        let edits = |bases: Vec<Value>, current: Option<Value>| {
            let current = current.map(comparable).transpose()?;
            Result::<_>::Ok(current.and_then(|it| edits::between(&Vec::from_iter(&bases), &it)))
        };
        let mut cluster = edits(clusters, uploaded.cluster)?;
        if let Some(Value::Object(fields)) =
            cluster.as_mut().filter(|_| spec.etcd_role() == Role::Etcd)
        {
            fields.shift_remove("etcd");
        }
        Ok(Self { cluster, kubelet: edits(kubelets, uploaded.kubelet)? })
    }
}

#[cfg(test)]
mod tests {
    use semver::Version;

    use super::super::render_edited;
    use super::*;
    use crate::config::{Overrides, parse};

    fn document(config: &str, kind: Kind) -> Value {
        let mut documents = yaml::documents(config).unwrap().into_iter();
        documents.find(|document| document["kind"] == kind.name()).unwrap()
    }

    #[test]
    fn edits_reach_the_next_version_in_its_spelling_and_defaults_are_none() {
        let text = "{kind: Cluster, apiVersion: kindrs/v1alpha1, nodes: [{}, {role: worker},
            {role: worker, kubeadmConfigPatches: ['{kind: KubeletConfiguration, maxPods: 66}']}]}";
        let spec = parse(text.as_bytes(), "c.yaml", &Overrides::default()).unwrap().spec;
        let [old, new] = [30, 31].map(|minor| Facts::placeholder(&spec, Version::new(1, minor, 0)));
        let config = render(&spec, &spec.nodes[0], &old).unwrap().config;
        let find = |cluster_edit: Value, kubelet_edit: Value| {
            let mut cluster = cluster_defaults();
            json_patch::merge(&mut cluster, &document(&config, Kind::Cluster));
            cluster["scheduler"] = json!({});
            json_patch::merge(&mut cluster, &cluster_edit);
            let mut defaulted_kubelet = document(&config, Kind::Kubelet);
            defaulted_kubelet["syncFrequency"] = "0s".into();
            let mut kubelet = defaulted_kubelet.clone();
            json_patch::merge(&mut kubelet, &kubelet_edit);
            let uploaded =
                Uploaded { cluster: Some(cluster), kubelet: Some(kubelet), defaulted_kubelet };
            UploadedEdits::find(&spec, &old, uploaded).unwrap()
        };
        assert_eq!(find(json!({}), json!({})), UploadedEdits::default());

        let edits =
            find(json!({"apiServer": {"extraArgs": {"event-ttl": "7h"}}}), json!({"maxPods": 50}));
        let next = |node: usize, kind| {
            document(&render_edited(&spec, &spec.nodes[node], &new, &edits).unwrap().config, kind)
        };
        let cluster = next(0, Kind::Cluster);
        assert_eq!(
            cluster["apiServer"]["extraArgs"],
            json!([{"name": "event-ttl", "value": "7h"}])
        );
        assert_eq!(cluster["kubernetesVersion"], "v1.31.0");
        assert_eq!([0, 1, 2].map(|node| next(node, Kind::Kubelet)["maxPods"].take()), [50, 50, 66]);
    }
}

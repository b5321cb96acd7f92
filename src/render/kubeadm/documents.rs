//! One node's documents: which patches reach them, and what is filled in afterwards.

use serde_json::{Value, json};

use super::facts::Facts;
use super::kind::Kind;
use super::patches::{self, Patch};
use super::values::{append, set_default, strings};
use super::{args, templates};
use crate::base::error::{Result, ensure, eyre};
use crate::config::{ClusterSpec, KubeProxyMode, NodeSpec, Role};

#[derive(Clone)]
pub struct Documents {
    pub cluster: Value,
    /// On every node but the first control plane, this is made from `join`.
    pub init: Value,
    pub join: Value,
    pub kubelet: Value,
    pub proxy: Option<Value>,
}

impl Documents {
    /// Builds a node's documents, and adds to `notes` the patched fields that have no effect.
    pub fn build(
        spec: &ClusterSpec,
        node: &NodeSpec,
        facts: &Facts,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let first = first_control_plane(spec)?;
        let is_first = spec.is_first(node);
        let shared = patches::parse(&spec.kubeadm_patches, None)?;
        let firsts = patches::parse(&first.kubeadm_patches, Some(first))?;
        let own = patches::parse(&node.kubeadm_patches, Some(node))?;
        let own: Vec<_> = own.iter().filter(|_| !is_first).collect();
        let mut patched = |kind, more: Vec<&Patch>| {
            let defaults = templates::render(kind, spec, node, facts)?;
            patches::apply(kind, &defaults, shared.iter().chain(more), &facts.version, notes)
        };

        // A patch repeated on every node must not be applied twice.
        let own_kubelet = own.iter().copied().filter(|patch| !patch.is_among(&firsts));
        let mut documents = Self {
            cluster: patched(Kind::Cluster, firsts.iter().collect())?,
            init: patched(Kind::Init, firsts.iter().collect())?,
            kubelet: patched(Kind::Kubelet, firsts.iter().chain(own_kubelet).collect())?,
            join: patched(Kind::Join, own)?,
            proxy: match spec.networking.kube_proxy_mode {
                KubeProxyMode::None => None,
                _ => Some(patched(Kind::Proxy, firsts.iter().collect())?),
            },
        };
        documents.complete_cluster(spec, facts);
        documents.place_etcd(spec, node)?;
        documents.skip_disabled_addons();
        if !is_first {
            documents.init = documents.init_from_join(facts);
        }
        for document in [&mut documents.init, &mut documents.join] {
            complete_registration(document, spec, node);
        }
        Ok(documents)
    }

    pub fn has_external_etcd(&self) -> bool {
        !self.cluster["etcd"]["external"].is_null()
    }

    /// Adds what the cluster needs even after a patch has replaced a whole section.
    fn complete_cluster(&mut self, spec: &ClusterSpec, facts: &Facts) {
        append(&mut self.cluster["apiServer"]["certSANs"], templates::subject_names(spec, facts));
        if let Some(tag) = facts.etcd_tag.as_deref().filter(|_| !self.has_external_etcd()) {
            set_default(&mut self.cluster["etcd"]["local"]["imageTag"], tag);
        }
        if let Some(tag) = facts.dns_tag.as_deref() {
            set_default(&mut self.cluster["dns"]["imageTag"], tag);
        }
        remove_if_empty(&mut self.cluster["apiServer"]["extraArgs"], "runtime-config");
    }

    /// To kubeadm, etcd on nodes of its own is external, except on those nodes.
    fn place_etcd(&mut self, spec: &ClusterSpec, node: &NodeSpec) -> Result<()> {
        if spec.etcd_role() != Role::Etcd {
            return Ok(());
        }
        ensure!(
            !self.has_external_etcd(),
            "a patch sets `etcd.external`, so the nodes of role etcd would be unused"
        );
        if node.role != Role::Etcd {
            let pki = self.cluster["certificatesDir"].as_str().unwrap_or("/etc/kubernetes/pki");
            self.cluster["etcd"] = json!({"external": {
                "endpoints": etcd_endpoints(spec),
                "caFile": format!("{pki}/etcd/ca.crt"),
                "certFile": format!("{pki}/apiserver-etcd-client.crt"),
                "keyFile": format!("{pki}/apiserver-etcd-client.key"),
            }});
        }
        Ok(())
    }

    fn skip_disabled_addons(&mut self) {
        if self.proxy.is_none() || self.cluster["proxy"]["disabled"] == true {
            append(&mut self.init["skipPhases"], ["addon/kube-proxy"]);
        }
        if self.cluster["dns"]["disabled"] == true {
            append(&mut self.init["skipPhases"], ["addon/coredns"]);
        }
    }

    /// Returns the InitConfiguration that starts this node as `kubeadm join` would have.
    fn init_from_join(&self, facts: &Facts) -> Value {
        let first = &self.init;
        let join = &self.join;
        let mut endpoint = join["controlPlane"]["localAPIEndpoint"].clone();
        // Without an address kubeadm looks for a default route, even on a worker.
        set_default(&mut endpoint["advertiseAddress"], json!(facts.addresses.first()));
        if join["controlPlane"].is_null() {
            endpoint["bindPort"] = first["localAPIEndpoint"]["bindPort"].clone();
        }
        let addons = strings(&first["skipPhases"]).filter(|phase| phase.starts_with("addon"));
        let skipped = strings(&join["skipPhases"]).flat_map(init_phases).map(|phase| &**phase);
        let skipped = skipped.chain(addons);
        json!({
            "bootstrapTokens": first["bootstrapTokens"],
            "localAPIEndpoint": endpoint,
            "nodeRegistration": join["nodeRegistration"],
            "skipPhases": skipped.collect::<Value>(),
            "patches": join["patches"],
            "timeouts": join["timeouts"],
        })
    }
}

/// Returns the URLs at which API servers find the nodes of role etcd.
pub fn etcd_endpoints(spec: &ClusterSpec) -> Vec<String> {
    spec.with_role(Role::Etcd).map(|node| format!("https://{}:2379", node.name)).collect()
}

pub fn first_control_plane(spec: &ClusterSpec) -> Result<&NodeSpec> {
    let first = spec.original_control_plane.as_ref().or(spec.control_planes().next());
    first.ok_or_else(|| eyre!("{} has no control plane", spec.name))
}

/// Returns the phases of `kubeadm init` that do the work of a phase of `kubeadm join`.
fn init_phases(join_phase: &str) -> &'static [&'static str] {
    match join_phase {
        "control-plane-prepare" => &["certs", "kubeconfig", "control-plane"],
        "control-plane-prepare/certs" => &["certs"],
        "control-plane-prepare/kubeconfig" => &["kubeconfig"],
        "control-plane-prepare/control-plane" => &["control-plane"],
        "kubelet-start" => &["kubelet-start"],
        "control-plane-join" => &["etcd", "mark-control-plane"],
        "control-plane-join/etcd" | "etcd-join" => &["etcd"],
        "control-plane-join/mark-control-plane" => &["mark-control-plane"],
        _ => &[],
    }
}

fn complete_registration(document: &mut Value, spec: &ClusterSpec, node: &NodeSpec) {
    append(&mut document["skipPhases"], ["preflight"]);
    let registration = &mut document["nodeRegistration"];
    set_default(&mut registration["name"], node.name.as_str());
    set_default(&mut registration["criSocket"], templates::CRI_SOCKET);
    let taints = match node.role {
        Role::ControlPlane if spec.nodes.len() > 1 && !node.schedulable => {
            json!([{ "key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule" }])
        }
        _ => json!([]),
    };
    set_default(&mut registration["taints"], taints);
    let dedicated =
        json!({"key": "node-role.kubernetes.io/etcd", "value": "true", "effect": "NoExecute"});
    let own = node.taints.iter().map(|taint| json!(taint));
    append(&mut registration["taints"], own.chain((node.role == Role::Etcd).then_some(dedicated)));

    // In kind, a patch that sets `node-labels` silently discards the node's `labels`.
    let flag = &mut registration["kubeletExtraArgs"]["node-labels"];
    let kept = node.all_labels().into_iter().filter(|(key, _)| !args::has_key(flag, key));
    let kept = kept.map(|(key, value)| format!("{key}={value}"));
    *flag = kept.chain(args::items(flag).map(str::to_owned)).collect::<Vec<_>>().join(",").into();
    remove_if_empty(&mut registration["kubeletExtraArgs"], "node-labels");
}

fn remove_if_empty(args: &mut Value, name: &str) {
    if let Value::Object(args) = args {
        args.retain(|key, value| key != name || value != "");
    }
}

//! Values that serve only a node's first start, and so stay out of the uploaded config.

use serde_json::{Value, json};

use super::documents::Documents;
use super::effective::node_name;
use super::facts::Facts;
use super::values::{append, set_default};
use super::{args, sole};
use crate::base::error::Result;
use crate::config::{ClusterSpec, NodeSpec, Role};

/// Holds `tls.crt` and `tls.key`, with which the controller manager and the scheduler serve.
pub const CONTROLLERS_TLS: &str = "/kind/kindrs/controllers";

/// The cluster's CA on a node of role etcd. In its usual place, without its key, it would stop kubeadm
/// from making etcd's certificates.
pub const ETCD_NODE_CA: &str = "/etc/kubernetes/kubelet-ca.crt";

pub fn extend(
    mut documents: Documents,
    spec: &ClusterSpec,
    node: &NodeSpec,
    facts: &Facts,
) -> Result<Documents> {
    // Searching for RSA keys would take most of the time of the certs phase.
    if documents.cluster["featureGates"]["PublicKeysECDSA"].is_null() && !needs_rsa(&documents) {
        set_default(&mut documents.cluster["encryptionAlgorithm"], "ECDSA-P256");
    }
    register_taints(&mut documents);
    match node.role {
        Role::Worker => hide_certificates(&mut documents),
        Role::Etcd => set_default(
            &mut documents.kubelet["authentication"]["x509"]["clientCAFile"],
            ETCD_NODE_CA,
        ),
        Role::ControlPlane => {}
    }
    // With this gate they run as users who could not read the key.
    if node.role == Role::ControlPlane
        && documents.cluster["featureGates"]["RootlessControlPlane"] != true
    {
        supply_serving_certificate(&mut documents.cluster);
    }
    if node.role == Role::ControlPlane && !spec.has_load_balancer() {
        sole::add(&mut documents, spec);
    }
    if node.role == spec.etcd_role() && !documents.has_external_etcd() {
        list_etcd_members(&mut documents, spec, node, facts)?;
    }
    Ok(documents)
}

/// `kubeadm init` takes a CA without its key for an external one, and then demands a control plane's
/// certificates. So on a worker it is shown an empty directory.
fn hide_certificates(documents: &mut Documents) {
    let directory = &mut documents.cluster["certificatesDir"];
    let ca = format!("{}/ca.crt", directory.as_str().unwrap_or("/etc/kubernetes/pki"));
    *directory = "/kind/kindrs/no-certificates".into();
    set_default(&mut documents.kubelet["authentication"]["x509"]["clientCAFile"], ca);
}

/// Gives the controller manager and the scheduler a certificate, or both generate RSA keys at every
/// start.
fn supply_serving_certificate(cluster: &mut Value) {
    for component in ["controllerManager", "scheduler"] {
        let flags = &mut cluster[component]["extraArgs"];
        let mut names = flags.as_object().into_iter().flat_map(|flags| flags.keys());
        if names.any(|name| name.starts_with("tls-") || name == "cert-dir") {
            continue;
        }
        flags["tls-cert-file"] = format!("{CONTROLLERS_TLS}/tls.crt").into();
        flags["tls-private-key-file"] = format!("{CONTROLLERS_TLS}/tls.key").into();
        let volume = json!({"name": "serving-tls", "hostPath": CONTROLLERS_TLS, "mountPath": CONTROLLERS_TLS, "readOnly": true});
        append(&mut cluster[component]["extraVolumes"], [volume]);
    }
}

/// Hardening guides list only RSA cipher suites, which an ECDSA certificate cannot serve.
fn needs_rsa(documents: &Documents) -> bool {
    let flags = ["/apiServer/extraArgs/tls-cipher-suites", "/etcd/local/extraArgs/cipher-suites"];
    let mut lists = flags.iter().filter_map(|flag| documents.cluster.pointer(flag));
    lists.any(|suites| !args::items(suites).any(|suite| suite.contains("ECDSA")))
}

/// `kubeadm init` taints a node only after it has registered, and no phase of it does so on a
/// worker. The flag hides the kubelet's `registerWithTaints`, so those are repeated in it.
fn register_taints(documents: &mut Documents) {
    let registration = &mut documents.init["nodeRegistration"];
    let mut taints: Vec<_> = args::values(&registration["taints"]).iter().map(taint).collect();
    if taints.is_empty() {
        return;
    }
    let flag = &mut registration["kubeletExtraArgs"]["register-with-taints"];
    if flag.is_null() {
        taints.extend(args::values(&documents.kubelet["registerWithTaints"]).iter().map(taint));
    }
    taints.extend(args::items(flag).map(str::to_owned));
    // The API refuses a node with two taints of the same key and effect.
    let mut seen = std::collections::HashSet::new();
    taints.retain(|taint| {
        let key = taint.split(['=', ':']).next();
        let effect = taint.rsplit(':').next();
        seen.insert((key.map(str::to_owned), effect.map(str::to_owned)))
    });
    *flag = taints.join(",").into();
}

fn taint(taint: &Value) -> String {
    let [key, value, effect] =
        ["key", "value", "effect"].map(|field| taint[field].as_str().unwrap_or_default());
    if value.is_empty() { format!("{key}:{effect}") } else { format!("{key}={value}:{effect}") }
}

/// Returns an etcd member's peer URL. It uses the container's name, which outlasts any address.
pub fn peer_url(container: &str) -> String {
    format!("https://{container}:2380")
}

/// Lists all of etcd's members, so that they can start at once.
fn list_etcd_members(
    documents: &mut Documents,
    spec: &ClusterSpec,
    node: &NodeSpec,
    facts: &Facts,
) -> Result<()> {
    let renamed = node_name(&documents.init) != node.name;
    let etcd = &mut documents.cluster["etcd"]["local"];
    // kubeadm puts only the Kubernetes node name in the certificate.
    if renamed {
        append(&mut etcd["peerCertSANs"], [node.name.as_str()]);
    }
    let flags = &mut etcd["extraArgs"];
    // etcd needs the two to agree, so a patch that sets either takes over both.
    if flags.get("initial-cluster").or(flags.get("initial-advertise-peer-urls")).is_none() {
        let mut members = Vec::new();
        for member in spec.with_role(node.role) {
            let name = match flags.get("name").and_then(Value::as_str) {
                Some(name) => name.to_owned(),
                None => node_name(&Documents::build(spec, member, facts, &mut Vec::new())?.init),
            };
            members.push(format!("{name}={}", peer_url(&member.name)));
        }
        flags["initial-advertise-peer-urls"] = peer_url(&node.name).into();
        flags["initial-cluster"] = facts.etcd_members.as_ref().unwrap_or(&members).join(",").into();
    }
    let state = if facts.etcd_members.is_some() { "existing" } else { "new" };
    set_default(&mut flags["initial-cluster-state"], state);
    Ok(())
}

//! kubeadm's config files: our defaults, the user's patches and each version's spelling.
//!
//! Documents are built and patched in one shape, whatever the version: the union of v1beta3 and
//! v1beta4, with arguments as a map. `format` turns that into what the node's kubeadm reads.

mod advice;
mod args;
mod bootstrap;
mod documents;
mod effective;
mod facts;
mod fields;
mod format;
mod patches;
mod seed;
mod sole;
mod templates;
#[cfg(test)]
mod tests;
mod uploaded;

use semver::Version;
use serde_json::Value;

use crate::base::error::Result;
use crate::config::{ClusterSpec, NodeSpec};
pub use advice::warnings;
pub use bootstrap::{CONTROLLERS_TLS, ETCD_NODE_CA, peer_url};
use documents::Documents;
pub use documents::etcd_endpoints;
pub use effective::Effective;
pub use facts::{DNS_IMAGE, Facts, families, tag_among};
pub use templates::API_PORT;
pub use uploaded::{Uploaded, UploadedEdits};

#[derive(Clone, Debug)]
pub struct Rendered {
    /// For `/kind/kubeadm.conf`. The first control plane's is the one to upload.
    pub config: String,
    /// The same, plus values that serve only this node's first start.
    pub bootstrap: String,
    /// Whether `bootstrap` has the controller manager read its login through a link.
    pub uses_manager_link: bool,
    pub effective: Effective,
}

pub fn render(spec: &ClusterSpec, node: &NodeSpec, facts: &Facts) -> Result<Rendered> {
    render_edited(spec, node, facts, &UploadedEdits::default())
}

/// The same, with what users have changed in the cluster's own copies.
pub fn render_edited(
    spec: &ClusterSpec,
    node: &NodeSpec,
    facts: &Facts,
    edits: &UploadedEdits,
) -> Result<Rendered> {
    format::check_version(&facts.version)?;
    let mut documents = Documents::build(spec, node, facts, &mut Vec::new())?;
    edits.apply(&mut documents, spec, node, facts)?;
    if let Some(tag) = documents.cluster["etcd"]["local"]["imageTag"].as_str() {
        format::check_etcd(&facts.version, tag)?;
    }
    let bootstrap = bootstrap::extend(documents.clone(), spec, node, facts)?;
    Ok(Rendered {
        uses_manager_link: bootstrap::uses_manager_link(&bootstrap),
        effective: Effective::read(&documents, spec, node)?,
        config: format::write(documents, &facts.version)?,
        bootstrap: format::write(bootstrap, &facts.version)?,
    })
}

/// What the patches make of a node with this version of Kubernetes.
pub fn effective(spec: &ClusterSpec, node: &NodeSpec, version: &Version) -> Result<Effective> {
    Ok(render(spec, node, &Facts::placeholder(spec, version.clone()))?.effective)
}

/// The documents of a config file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Cluster,
    Init,
    Join,
    Kubelet,
    Proxy,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Cluster, Self::Init, Self::Join, Self::Kubelet, Self::Proxy];

    fn name(self) -> &'static str {
        match self {
            Self::Cluster => "ClusterConfiguration",
            Self::Init => "InitConfiguration",
            Self::Join => "JoinConfiguration",
            Self::Kubelet => "KubeletConfiguration",
            Self::Proxy => "KubeProxyConfiguration",
        }
    }

    /// The versions that a patch may name, newest first.
    fn api_versions(self) -> &'static [&'static str] {
        match self {
            Self::Kubelet => &["kubelet.config.k8s.io/v1beta1"],
            Self::Proxy => &["kubeproxy.config.k8s.io/v1alpha1"],
            _ => &[format::V1BETA4, format::V1BETA3, "kubeadm.k8s.io/v1beta2"],
        }
    }
}

/// The strings in a list, or none if it is absent.
fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Adds the items that a list lacks.
fn append(list: &mut Value, items: impl IntoIterator<Item = impl Into<Value>>) {
    let mut all = Vec::new();
    let present = list.as_array().cloned().unwrap_or_default();
    for item in present.into_iter().chain(items.into_iter().map(Into::into)) {
        if !all.contains(&item) {
            all.push(item);
        }
    }
    *list = all.into();
}

/// Sets a field unless a patch did.
fn set_default(field: &mut Value, value: impl Into<Value>) {
    if field.is_null() {
        *field = value.into();
    }
}

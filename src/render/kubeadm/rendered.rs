//! Rendering one node's config files.

use semver::Version;

use super::documents::Documents;
use super::effective::Effective;
use super::facts::Facts;
use super::uploaded_edits::UploadedEdits;
use super::{bootstrap, format, versions};
use crate::base::error::Result;
use crate::config::{ClusterSpec, NodeSpec};

#[derive(Clone, Debug)]
pub struct Rendered {
    /// The text of `/kind/kubeadm.conf`. The first control plane's is the one to upload.
    pub config: String,
    /// The config plus the values that serve only this node's first start.
    pub bootstrap: String,
    pub effective: Effective,
}

pub fn render(spec: &ClusterSpec, node: &NodeSpec, facts: &Facts) -> Result<Rendered> {
    render_edited(spec, node, facts, &UploadedEdits::default())
}

/// Renders a node's config with the edits that users have made to the cluster's own copies.
pub fn render_edited(
    spec: &ClusterSpec,
    node: &NodeSpec,
    facts: &Facts,
    edits: &UploadedEdits,
) -> Result<Rendered> {
    versions::check_version(&facts.version)?;
    let mut documents = Documents::build(spec, node, facts, &mut Vec::new())?;
    edits.apply(&mut documents, spec, node, facts)?;
    if let Some(tag) = documents.cluster["etcd"]["local"]["imageTag"].as_str() {
        versions::check_etcd(&facts.version, tag)?;
    }
    let bootstrap = bootstrap::extend(documents.clone(), spec, node, facts)?;
    Ok(Rendered {
        effective: Effective::read(&documents, spec, node)?,
        config: format::write(documents, &facts.version)?,
        bootstrap: format::write(bootstrap, &facts.version)?,
    })
}

/// Returns a node's settings after patching, at this version of Kubernetes.
pub fn effective(spec: &ClusterSpec, node: &NodeSpec, version: &Version) -> Result<Effective> {
    Ok(render(spec, node, &Facts::placeholder(spec, version.clone()))?.effective)
}

//! The add-ons that a node image brings.

use serde_json::Value;

use crate::base::error::{Result, WrapErr};
use crate::base::yaml;
use crate::config::ClusterSpec;
use crate::node::Node;
use crate::pipeline::Events;
use crate::render::addons::{ask_for_local_volumes, cni, host_path_class, keep_on_control_planes};
use crate::render::kubeadm::Effective;
use crate::render::paths::{CNI_MANIFEST, STORAGE_MANIFEST};

/// Returns the objects of the pod network and storage add-ons. `effective` is a control plane's.
pub async fn objects(
    spec: &ClusterSpec,
    node: &Node,
    effective: &Effective,
    events: &Events,
) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    if !spec.networking.disable_default_cni {
        let manifest = node.read_from_image(CNI_MANIFEST).await?;
        objects.extend(
            cni(&manifest, effective).wrap_err_with(|| format!("cannot read {CNI_MANIFEST}"))?,
        );
    }
    match node.read_text(STORAGE_MANIFEST).await? {
        Some(manifest) => {
            let mut storage = yaml::documents(&manifest)
                .wrap_err_with(|| format!("cannot read {STORAGE_MANIFEST}"))?;
            storage.iter_mut().for_each(ask_for_local_volumes);
            storage.iter_mut().for_each(|object| keep_on_control_planes(object, spec, effective));
            // Our image slips a Corefile in here for kind, which cannot adapt kubeadm's.
            objects.extend(
                storage.into_iter().filter(|object| object["metadata"]["name"] != "coredns"),
            );
        }
        None => {
            events.warn("the node image has no storage add-on, so claims get plain host paths");
            objects.push(host_path_class());
        }
    }
    Ok(objects)
}

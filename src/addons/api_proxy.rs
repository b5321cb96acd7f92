//! The image of a node's own haproxy in front of the control planes.

use crate::base::error::Result;
use crate::config::ClusterSpec;
use crate::image;
use crate::pipeline::Task;
use crate::provision::Env;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::render::haproxy::{API_PROXY_IMAGE, has_api_proxy};

pub fn task<'a, C>() -> Task<'a, C> {
    Task::new("api-proxy", "Loading the nodes' API proxy").within(3600)
}

/// Loads the image into the nodes that have a proxy.
pub async fn load(env: &Env, spec: &ClusterSpec, machines: &[&KubeadmNode]) -> Result<()> {
    let wanting = machines.iter().filter(|machine| has_api_proxy(spec, &machine.spec));
    let nodes: Vec<_> = wanting.map(|machine| machine.node.clone()).collect();
    if nodes.is_empty() {
        return Ok(());
    }
    let name = image::ensure_haproxy(&env.engine, &spec.extras, &env.progress()).await?;
    image::load::under_name(&env.engine, &nodes, &name, API_PROXY_IMAGE, &env.quiet_progress())
        .await
}

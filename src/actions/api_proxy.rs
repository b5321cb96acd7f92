//! A node's own haproxy in front of the control planes, which have an API server in that place.

use askama::Template;
use futures::FutureExt;

use super::managed::Wanted;
use super::{Context, Task, balancer, nodes, prepare};
use crate::config::{ApiProxy, ClusterSpec, NodeSpec, Role};
use crate::error::Result;
use crate::image;
use crate::node::Node;

pub const API_PROXY: &str = "api-proxy";

/// The name under which nodes know whichever haproxy image the engine has.
const IMAGE: &str = "kindrs.local/api-proxy:local";
const DIRECTORY: &str = "/etc/kubernetes/api-proxy";
pub(super) const CONFIG: &str = "/etc/kubernetes/api-proxy/haproxy.cfg";
/// The oldest haproxy process is the master. With none, the next one reads the file anyway.
pub(super) const RELOAD: &[&str] =
    &["sh", "-c", "pkill -USR2 -of '^haproxy .*/etc/kubernetes/api-proxy/' || true"];

#[derive(Template)]
#[template(path = "api-proxy.yml", escape = "none")]
struct Manifest;

fn has_one(spec: &ClusterSpec, node: &NodeSpec) -> bool {
    spec.networking.api_proxy == ApiProxy::PerNode && node.role != Role::ControlPlane
}

pub(super) fn files(spec: &ClusterSpec, node: &NodeSpec) -> Result<Wanted> {
    if !has_one(spec, node) {
        return Ok(Wanted::new());
    }
    Ok(Wanted::from([
        (CONFIG.into(), (0o644, balancer::local_config(spec)?.into())),
        ("/etc/kubernetes/manifests/api-proxy.yaml".into(), (0o600, Manifest.render()?.into())),
    ]))
}

/// Loads the image into the targets, for nodes that have just booted.
pub fn tasks() -> Vec<Task> {
    vec![loading().after(&[nodes::BOOT])]
}

/// The same for nodes that were running.
pub fn retrofit() -> Vec<Task> {
    vec![loading()]
}

fn loading() -> Task {
    Task::once(API_PROXY, "Loading the nodes' API proxy", |cx| load(cx).boxed())
        .deadline(crate::deadline::secs(3600))
}

async fn load(cx: &Context) -> Result<()> {
    let wanting =
        cx.spec.nodes.iter().filter(|node| cx.is_target(&node.name) && has_one(&cx.spec, node));
    let nodes = wanting.map(|node| cx.node(&node.name).cloned()).collect::<Result<Vec<_>>>()?;
    if nodes.is_empty() {
        return Ok(());
    }
    let name =
        image::ensure_haproxy(&cx.engine, &cx.spec.extras, &prepare::progress(cx, API_PROXY))
            .await?;
    image::load::under_name(
        &cx.engine,
        &nodes,
        &name,
        IMAGE,
        &prepare::quiet_progress(cx, API_PROXY),
    )
    .await
}

/// The kubelet starts it again.
pub(super) async fn end(cx: &Context, node: &Node) -> Result<()> {
    if has_one(&cx.spec, cx.node_spec(node.name())?) {
        node.command(["pkill", "-KILL", "-f", &format!("^haproxy .*{DIRECTORY}/")])
            .output()
            .await?;
    }
    Ok(())
}

//! haproxy in front of the control planes.

use askama::Template;
use futures::FutureExt;

use super::containers::{self, API_PORT};
use super::{Context, Task, nodes, prepare};
use crate::config::{ClusterSpec, IpFamily};
use crate::deadline;
use crate::error::Result;
use crate::node::{Files, Node};
use crate::pipeline::{Group, Selector};

pub const BALANCER: &str = "load-balancer";
pub const CONFIG_PATH: &str = "/usr/local/etc/haproxy/haproxy.cfg";
/// Reachable on the nodes' network only.
pub const STATS_PORT: u16 = 8404;

pub fn tasks() -> Vec<Task> {
    let start =
        Task::on(Selector::LoadBalancer, BALANCER, "Starting the load balancer", |cx, n| {
            start(cx, n).boxed()
        });
    // Asked for a name that does not exist yet, the engine's resolver would go upstream.
    vec![start.after(&[prepare::IMAGES, prepare::NETWORK, nodes::CONTAINER])]
}

#[derive(Template)]
#[template(path = "haproxy.cfg", escape = "none")]
struct Config<'a> {
    control_planes: Vec<&'a str>,
    /// For one node's own use.
    local: bool,
    ipv6: bool,
    prefer: &'static str,
    api_port: u16,
    stats_port: u16,
    check_timeout_secs: u64,
}

pub fn config(spec: &ClusterSpec) -> Result<String> {
    render(spec, false)
}

pub(super) fn local_config(spec: &ClusterSpec) -> Result<String> {
    render(spec, true)
}

fn render(spec: &ClusterSpec, local: bool) -> Result<String> {
    let family = spec.networking.ip_family;
    let config = Config {
        control_planes: spec.control_planes().map(|node| node.name.as_str()).collect(),
        local,
        ipv6: family != IpFamily::Ipv4,
        prefer: if family == IpFamily::Ipv6 { "ipv6" } else { "ipv4" },
        api_port: API_PORT,
        stats_port: STATS_PORT,
        check_timeout_secs: deadline::secs(5).as_secs(),
    };
    Ok(config.render()?)
}

async fn start(cx: &Context, name: &str) -> Result<()> {
    let member = cx.member(name)?;
    let files = &Files::new().file(CONFIG_PATH, 0o644, config(&cx.spec)?);
    let draft = containers::load_balancer(&cx.spec, member.image.get()?, &cx.placement()?);
    member.node.fill(draft.launch(cx, |node: Node| async move { node.write(files).await }).await?);
    Ok(())
}

/// Makes the load balancer of an existing cluster, without starting it.
pub fn make() -> Vec<Task> {
    let task = Task::on(Selector::LoadBalancer, BALANCER, "Making the load balancer", |cx, n| {
        create(cx, n).boxed()
    });
    vec![task.after(&[prepare::IMAGES, prepare::NETWORK])]
}

async fn create(cx: &Context, name: &str) -> Result<()> {
    let mut draft =
        containers::load_balancer(&cx.spec, cx.member(name)?.image.get()?, &cx.placement()?);
    // In a cluster that had none, it takes over the port that kubeconfigs name.
    if !cx.spec.has_load_balancer() {
        draft.keep_ports(&cx.engine.inspect(cx.node(cx.first_control_plane()?)?.id()).await?, &[]);
    }
    let node = draft.create(cx).await?;
    node.write(&Files::new().file(CONFIG_PATH, 0o644, config(&cx.spec)?)).await
}

/// Points haproxy at the control planes of `spec`. Open connections live on.
pub(super) async fn reload(cx: &Context, spec: &ClusterSpec) -> Result<()> {
    let Some(balancer) = cx.existing.iter().find(|member| member.group == Group::LoadBalancer)
    else {
        return Ok(());
    };
    balancer.node.write(&Files::new().file(CONFIG_PATH, 0o644, config(spec)?)).await?;
    if balancer.is_running() {
        reread_config(&balancer.node).await?;
    }
    Ok(())
}

pub(super) async fn reread_config(haproxy: &Node) -> Result<()> {
    // A signal through the engine would mark the container as stopped by hand.
    haproxy.command(["kill", "-s", "USR2", "1"]).run().await.map(drop)
}

//! Copying the agent into the nodes that run its controllers. Few clusters need it in order to come up.

use super::node_files::enable;
use crate::base::error::{Result, WrapErr, message};
use crate::config::{ClusterSpec, NodeSpec, Role};
use crate::engine::Engine;
use crate::image::{self, Agent};
use crate::node::{Files, Node};
use crate::pipeline::Events;

macro_rules! unit {
    ($name:literal) => {
        ($name, include_str!(concat!("../../templates/node/", $name)))
    };
}

/// What a node has been through before its container.
#[derive(Clone, Copy, PartialEq)]
pub enum Past {
    None,
    /// It may have loaded images to serve, or an exposure to withdraw.
    Inherited,
}

fn is_needed(spec: &ClusterSpec, node: &NodeSpec) -> bool {
    spec.networking.load_balancer || (spec.extras.metrics && node.role == Role::ControlPlane)
}

pub async fn find(engine: &Engine) -> Result<Agent> {
    let found = Agent::find(None, &engine.facts().arch).await;
    found.wrap_err("this needs a copy of kindrs in the cluster's containers")
}

/// Refuses a spec that needs the agent, if this machine has none for the engine.
pub async fn check(spec: &ClusterSpec, engine: &Engine, events: &Events) -> Result<()> {
    if spec.nodes.iter().any(|node| is_needed(spec, node)) {
        find(engine).await.wrap_err("cannot turn on `loadBalancer` or `metrics`")?;
    } else if spec.extras.ingress.is_some()
        && let Err(error) = find(engine).await
    {
        events.warn(format!("Ingresses get no certificates: {}", message(&error)));
    }
    Ok(())
}

/// Gives a node the agent and its units, if it has work for them.
pub async fn install(spec: &ClusterSpec, node: &Node, past: Past) -> Result<()> {
    let own = spec.get(node.name())?;
    let is_plane = own.role == Role::ControlPlane;
    let lacks_storage =
        is_plane && !image::is_ours(&node.engine().inspect(node.id()).await?.labels);
    let is_useful =
        past == Past::Inherited || lacks_storage || (is_plane && spec.extras.ingress.is_some());
    let agent = match is_needed(spec, own) {
        true => Some(find(node.engine()).await?),
        false if is_useful => find(node.engine()).await.ok(),
        false => None,
    };
    let Some(agent) = agent else { return Ok(()) };
    let units = [
        Some(unit!("kindrs-announce.service")),
        is_plane.then_some(unit!("kindrs-localhost.service")),
        lacks_storage.then_some(unit!("kindrs-storage.service")),
    ];
    let add = |files: Files, (unit, text): (&str, &str)| {
        enable(files.file(format!("/etc/systemd/system/{unit}"), 0o644, text), unit)
    };
    agent.copy_to(node, units.into_iter().flatten().fold(Files::new(), add)).await
}

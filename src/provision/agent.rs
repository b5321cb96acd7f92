//! Copying the agent into the nodes that run its controllers. A cluster without such add-ons needs none.

use std::io::Seek;

use tokio_util::io::ReaderStream;

use super::node_files;
use crate::base::error::{Result, WrapErr};
use crate::config::{ClusterSpec, NodeSpec, Role};
use crate::engine::Engine;
use crate::image::Agent;
use crate::node::{Files, Node};
use crate::render::paths::AGENT;

const ANNOUNCE_UNIT: &str = "kindrs-announce.service";

fn is_needed(spec: &ClusterSpec, node: &NodeSpec) -> bool {
    spec.networking.load_balancer || (spec.extras.metrics && node.role == Role::ControlPlane)
}

pub async fn find(engine: &Engine) -> Result<Agent> {
    let found = Agent::find(None, &engine.facts().arch).await;
    found.wrap_err("`loadBalancer`, `metrics`, sleep and `ttl` run a copy of kindrs in containers")
}

/// Refuses a spec that needs the agent, if this machine has none for the engine.
pub async fn check(spec: &ClusterSpec, engine: &Engine) -> Result<()> {
    if spec.nodes.iter().any(|node| is_needed(spec, node)) {
        find(engine).await?;
    }
    Ok(())
}

/// Gives a node the agent and its units, if the spec needs them there.
pub async fn install(spec: &ClusterSpec, node: &Node) -> Result<()> {
    if !is_needed(spec, spec.get(node.name())?) {
        return Ok(());
    }
    copy(find(node.engine()).await?, node).await?;
    let unit = include_str!("../../templates/node/kindrs-announce.service");
    let files = Files::new().file(format!("/etc/systemd/system/{ANNOUNCE_UNIT}"), 0o644, unit);
    node.write(&node_files::enable(files, ANNOUNCE_UNIT)).await
}

/// Returns the path of the program that runs the agent in a container.
pub fn program() -> String {
    format!("{AGENT}/run")
}

pub async fn copy(agent: Agent, node: &Node) -> Result<()> {
    let pack = move || {
        let mut tar = tar::Builder::new(tempfile::tempfile()?);
        for (name, source) in &agent.files {
            let mut header = tar::Header::new_gnu();
            let file = std::fs::File::open(source)?;
            header.set_size(file.metadata()?.len());
            header.set_mode(0o755);
            header.set_uid(0);
            header.set_gid(0);
            tar.append_data(&mut header, format!("{}/{name}", &AGENT[1..]), file)?;
        }
        let mut file = tar.into_inner()?;
        file.rewind().map(|()| file)
    };
    let tar = tokio::fs::File::from_std(tokio::task::spawn_blocking(pack).await??);
    node.engine().upload(node.id(), "/", ReaderStream::with_capacity(tar, 1 << 20)).await?;
    let script = include_str!("../../templates/node/agent");
    node.write(&Files::new().file(program(), 0o755, script)).await
}

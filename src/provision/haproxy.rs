//! The haproxy containers: the load balancer, and those that publish ports.

use crate::base::deadline;
use crate::base::error::Result;
use crate::node::{Files, Node};
use crate::render::paths::HAPROXY_CONFIG;

pub async fn write_config(haproxy: &Node, config: &str) -> Result<()> {
    haproxy.write(&Files::new().file(HAPROXY_CONFIG, 0o644, config)).await
}

/// Makes haproxy reload its config. Open connections stay up.
pub async fn reread_config(haproxy: &Node) -> Result<()> {
    // A signal through the engine would mark the container as stopped by hand.
    haproxy.command(["kill", "-s", "USR2", "1"]).run().await.map(drop)
}

/// Starts a container that has its config, and returns once it listens.
pub async fn start(haproxy: &Node) -> Result<()> {
    let engine = haproxy.engine();
    engine.start(haproxy.id()).await?;
    let listens = |line: &str| line.contains("Loading success");
    engine.await_log_line(haproxy.id(), listens, deadline::secs(60)).await?;
    engine.keep_running(haproxy.id()).await
}

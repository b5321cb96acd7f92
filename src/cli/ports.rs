//! `create port`, `delete port` and `get ports`.

use serde_json::{Value, json};

use super::args::Name;
use super::session::Session;
use crate::engine::Engine;
use crate::error::Result;
use crate::ops::ports::{self, Mapping};

#[derive(clap::Args)]
pub struct CreateArgs {
    /// A TCP port of the host and one of the nodes; the address defaults to 127.0.0.1
    #[arg(value_name = "[ADDRESS:]HOST:NODEPORT")]
    mapping: Mapping,
    #[command(flatten)]
    name: Name,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// The host's port, or the whole mapping
    #[arg(value_name = "HOST", value_parser = host_port)]
    port: u16,
    #[command(flatten)]
    name: Name,
}

fn host_port(text: &str) -> Result<u16, &'static str> {
    text.parse().or_else(|_| text.parse().map(|mapping: Mapping| mapping.host.port()))
}

pub async fn create(session: &Session, CreateArgs { mapping, name }: CreateArgs) -> Result<()> {
    let subject = session.subject(&name, &[]).await?;
    ports::create(&subject.request(None), mapping, &session.image_progress()).await?;
    let Mapping { host, node_port } = mapping;
    if !host.ip().is_loopback() {
        session.events.warn(format!("other machines can reach {host}"));
    }
    let place = subject.engine.remote_host().map(|name| format!(" on {name}")).unwrap_or_default();
    session.events.notice(format!("{host}{place} leads to port {node_port} of the nodes."));
    Ok(())
}

pub async fn delete(session: &Session, DeleteArgs { port, name }: DeleteArgs) -> Result<()> {
    let subject = session.subject(&name, &[]).await?;
    session.events.notice(match ports::delete(&subject.request(None), port).await? {
        true => format!("Deleted port {port}."),
        false => format!(
            "Nothing to do: `create port` has not published {port} for cluster {:?}.",
            subject.name
        ),
    });
    Ok(())
}

pub async fn rows(engine: &Engine, name: &Name) -> Result<Vec<Value>> {
    let row = |(mapping, state): (Mapping, _)| {
        let Mapping { host, node_port } = mapping;
        json!({"name": mapping.to_string(), "address": host.ip(), "hostPort": host.port(), "nodePort": node_port, "state": state})
    };
    Ok(ports::list(engine, &name.get()).await?.into_iter().map(row).collect())
}

//! `create port`, `delete port` and `get ports`.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::args::Name;
use super::session::Session;
use crate::base::error::{Result, ensure};
use crate::engine::{Engine, State};
use crate::ops::ports::{self, Destination, Mapping, Route, Target};
use crate::state::Cluster;

#[derive(clap::Args)]
pub struct CreateArgs {
    /// A TCP port of the host, and svc/NAME[:PORT] or a port of the nodes; the address defaults to 127.0.0.1
    #[arg(value_name = "[ADDRESS:]HOST:TARGET")]
    mapping: Mapping,
    /// The Service's namespace [default: default]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,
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

/// Returns " on HOST" if the cluster's ports are on another machine, and otherwise nothing.
fn place(cluster: &Cluster) -> Result<String> {
    Ok(cluster
        .primary_engine()?
        .remote_host()
        .map(|name| format!(" on {name}"))
        .unwrap_or_default())
}

fn warn_if_exposed(session: &Session, host: SocketAddr) {
    if !host.ip().is_loopback() {
        session.events.warn(format!("other machines can reach {host}"));
    }
}

fn destination(Route { node_port, target, .. }: &Route) -> String {
    match target {
        Target::Service(to) => {
            format!("port {} of the Service {}/{}", to.port, to.namespace, to.service)
        }
        Target::Ingress { scheme, .. } => format!("the Ingresses, over {}", scheme.name()),
        Target::Nodes => format!("port {node_port} of the nodes"),
    }
}

pub async fn create(
    session: &Session,
    CreateArgs { mapping, namespace, name }: CreateArgs,
) -> Result<()> {
    let is_service = matches!(mapping.to, Destination::Service { .. });
    ensure!(
        is_service || namespace.is_none(),
        "--namespace goes with a Service, as in 8080:svc/web"
    );
    let subject = session.likely_subject(&name, &[]).await?;
    let namespace = namespace.as_deref().unwrap_or("default");
    let route =
        ports::create(&subject.request(None), mapping, namespace, &session.image_progress())
            .await?;
    let host = route.host;
    warn_if_exposed(session, host);
    let end = destination(&route);
    let place = place(&Cluster::open(&subject.engine, &subject.name).await?)?;
    session.events.notice(format!("{host}{place} leads to {end}."));
    Ok(())
}

/// Says where a cluster's Ingresses answer, if it has that.
pub(super) async fn show_ingress(session: &Session, engine: &Engine, cluster: &str) -> Result<()> {
    let cluster = &Cluster::open(engine, cluster).await?;
    let mut urls = Vec::new();
    for (Route { host, target, .. }, state) in ports::list(cluster).await? {
        if let (Target::Ingress { scheme, .. }, State::Running) = (target, state) {
            warn_if_exposed(session, host);
            let is_local = host.ip().is_unspecified()
                || ["127.0.0.1", "::1"].contains(&&*host.ip().to_string());
            let address =
                if is_local { format!("localhost:{}", host.port()) } else { host.to_string() };
            urls.push(format!("{}://{address}", scheme.name()));
        }
    }
    urls.sort();
    if !urls.is_empty() {
        session.events.notice(format!(
            "Ingresses answer at {}{}",
            urls.join(" and "),
            place(cluster)?
        ));
    }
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

pub async fn all(engine: &Engine, cluster: &str) -> Result<Vec<(Route, State)>> {
    ports::list(&Cluster::open_reachable(engine, cluster).await?).await
}

pub fn row((route, state): &(Route, State)) -> Value {
    let Route { host, node_port, target } = route;
    let mut row = json!({"name": ports::spelling(route), "address": host.ip(), "hostPort": host.port(), "nodePort": node_port, "state": state});
    match target {
        Target::Nodes => {}
        Target::Service(to) => {
            row["service"] = json!({"namespace": to.namespace, "name": to.service, "port": to.port})
        }
        Target::Ingress { scheme, .. } => row["ingress"] = json!(scheme),
    }
    row
}

pub fn table(all: &[(Route, State)]) -> String {
    let cells = |(route, state): &(Route, State)| {
        let state = match state {
            State::Running => "up",
            State::Paused => "asleep",
            _ => "down",
        };
        [route.host.to_string(), state.into(), destination(route)]
    };
    super::table::render(["ADDRESS", "STATE", "LEADS TO"], all.iter().map(cells))
}

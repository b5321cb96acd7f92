//! Publishing ports on a running cluster.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

use super::transaction::{Request, Transaction};
use crate::engine::{Engine, Port, PortInUse, State};
use crate::error::{self, Hint, Result, eyre, unless_interrupted};
use crate::image;
use crate::services::ports::{self, Forwarder};
use crate::state::Cluster;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mapping {
    pub host: SocketAddr,
    pub node_port: u16,
}

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.ends_with("/udp") || text.ends_with("/sctp") {
            return Err(
                "only TCP can be added this way; use `extraPortMappings` and `kindrs apply`",
            );
        }
        let number = |text: &str| text.parse().ok().map(NonZeroU16::get);
        let parse = || {
            let (host, node_port) = text.trim_end_matches("/tcp").rsplit_once(':')?;
            let on_loopback =
                number(host).map(|port| (IpAddr::from(Ipv4Addr::LOCALHOST), port).into());
            let host: SocketAddr = on_loopback.or(host.parse().ok())?;
            (host.port() != 0).then_some(Self { host, node_port: number(node_port)? })
        };
        parse().ok_or("expected ports from 1 to 65535, as in 8080:30080 or 0.0.0.0:8080:30080")
    }
}

impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.node_port)
    }
}

fn mapping(Forwarder { port, .. }: &Forwarder) -> Mapping {
    Mapping {
        host: (port.host_ip, port.host_port.unwrap_or_default()).into(),
        node_port: port.container,
    }
}

pub async fn list(engine: &Engine, cluster: &str) -> Result<Vec<(Mapping, State)>> {
    Cluster::open(engine, cluster).await?;
    Ok(ports::list(engine, cluster)
        .await?
        .iter()
        .map(|one| (mapping(one), one.container.state))
        .collect())
}

async fn find(request: &Request<'_>, host_port: u16) -> Result<Option<Forwarder>> {
    let all = ports::list(request.engine, request.name).await?;
    Ok(all.into_iter().find(|one| one.port.host_port == Some(host_port)))
}

/// A port that is published in just this way is no error.
pub async fn create(
    request: &Request<'_>,
    wanted: Mapping,
    progress: &image::Progress,
) -> Result<()> {
    let (Request { engine, name, .. }, number) = (*request, wanted.host.port());
    let create = async |tx: &Transaction<'_>| {
        let cluster = tx.recover().await?;
        let (spec, node) = (cluster.spec().await?, cluster.control_plane()?);
        if !node.is_running() {
            return Err(eyre!("cluster {name:?} is not running")
                .hint(format!("run `kindrs start cluster --name {name}`")));
        }
        match find(request, number).await? {
            Some(old) if mapping(&old) != wanted => {
                return Err(eyre!("port {number} is published already, as {}", mapping(&old))
                    .hint(format!("run `kindrs delete port {number} --name {name}` first")));
            }
            Some(old) if old.container.state == State::Running => return Ok(()),
            Some(old) => engine.remove(&old.container.id).await?,
            None => {}
        }
        let image = image::ensure_haproxy(engine, &spec.extras, progress);
        let image = unless_interrupted(&tx.env.executor.interrupt, image).await?;
        let (container, host_ip) = (wanted.node_port, wanted.host.ip());
        let port = Port { container, protocol: "tcp".into(), host_ip, host_port: Some(number) };
        ports::publish(engine, &spec, &node.container.network, &image, port).await.map_err(
            |error| {
                let taken = error::is::<PortInUse>(&error);
                if taken { error.hint("choose another host port") } else { error }
            },
        )
    };
    request.locked(create).await
}

/// Returns whether there was one.
pub async fn delete(request: &Request<'_>, host_port: u16) -> Result<bool> {
    let delete = async |_: &Transaction<'_>| match find(request, host_port).await? {
        Some(old) => request.engine.remove(&old.container.id).await.map(|()| true),
        None => Ok(false),
    };
    request.locked(delete).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_is_on_loopback_unless_it_names_an_address() {
        let shown = |text: &str| text.parse::<Mapping>().map(|mapping| mapping.to_string());
        assert_eq!(shown("8080:30080/tcp").unwrap(), "127.0.0.1:8080:30080");
        assert_eq!(shown("[::]:80:30080").unwrap(), "[::]:80:30080");
        for text in ["80", "0:80", "80:0", "0.0.0.0:0:80", "80:65536", "host:80:80", "53:53/udp"] {
            assert!(shown(text).is_err(), "{text}");
        }
    }
}

//! Publishing ports on a running cluster.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

use super::transaction::{Request, Transaction};
use crate::addons::ports::{self, Forwarder, Site};
pub use crate::addons::ports::{Route, Target};
use crate::addons::{reach, relay};
use crate::base::error::{self, Hint, Result, eyre, unless_interrupted};
use crate::engine::{PortInUse, State};
use crate::image;
use crate::state::Cluster;

/// A port as the user asks for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub host: SocketAddr,
    pub to: Destination,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    NodePort(u16),
    /// A Service, with its port's number or name.
    Service {
        name: String,
        port: Option<String>,
    },
}

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let service =
            [":svc/", ":service/", ":services/"].iter().find_map(|mark| text.split_once(mark));
        let number = |text: &str| text.parse().ok().map(NonZeroU16::get);
        let (host, rest) = service.or(text.rsplit_once(':')).unwrap_or_default();
        if rest.ends_with("/udp") || rest.ends_with("/sctp") {
            return Err(
                "only TCP can be added this way; use `extraPortMappings` and `kindrs apply`",
            );
        }
        let rest = rest.trim_end_matches("/tcp");
        let to = match (service, rest.split_once(':')) {
            (None, _) => number(rest).map(Destination::NodePort),
            (_, Some((_, "" | "0") | ("", _))) => None,
            (_, Some((name, port))) => {
                Some(Destination::Service { name: name.into(), port: Some(port.into()) })
            }
            (_, None) => {
                (!rest.is_empty()).then(|| Destination::Service { name: rest.into(), port: None })
            }
        };
        let on_loopback = number(host).map(|port| (IpAddr::from(Ipv4Addr::LOCALHOST), port).into());
        let host = on_loopback.or(host.parse().ok()).filter(|host: &SocketAddr| host.port() != 0);
        host.zip(to).map(|(host, to)| Self { host, to }).ok_or(
            "expected ports from 1 to 65535, as in 8080:svc/web, 8080:30080 or 0.0.0.0:8080:svc/web:80",
        )
    }
}

/// Formats a route as `create port` takes it, without the namespace.
pub fn spelling(Route { host, node_port, target }: &Route) -> String {
    match target {
        Target::Service(relay) => format!("{host}:svc/{}:{}", relay.service, relay.port),
        Target::Nodes | Target::Ingress { .. } => format!("{host}:{node_port}"),
    }
}

pub async fn list(cluster: &Cluster) -> Result<Vec<(Route, State)>> {
    let all = ports::list(cluster).await?;
    Ok(all.into_iter().map(|one| (one.route, one.container.state)).collect())
}

/// Finds the forwarder on a host port. Fails if the cluster's config owns it.
fn find(all: &[Forwarder], host_port: u16) -> Result<Option<&Forwarder>> {
    let found = all.iter().find(|one| one.route.host.port() == host_port);
    if found.is_some_and(|one| matches!(one.route.target, Target::Ingress { .. })) {
        return Err(eyre!("port {host_port} serves the cluster's Ingresses")
            .hint("`kindrs apply` changes or closes it, by the config's `ingress`"));
    }
    Ok(found)
}

/// Publishes a port. It is no error if the same mapping exists already.
pub async fn create(
    request: &Request<'_>,
    Mapping { host, to }: Mapping,
    namespace: &str,
    progress: &image::Progress,
) -> Result<Route> {
    let Request { engine, name, .. } = *request;
    let number = host.port();
    let create = async |tx: &Transaction<'_>| {
        let cluster = &tx.recover().await?;
        let env = &tx.env;
        let spec = &cluster.spec().await?;
        if !cluster.control_plane()?.is_running() {
            return Err(eyre!("cluster {name:?} is not running")
                .hint(format!("run `kindrs start cluster --name {name}`")));
        }
        let all = ports::list(cluster).await?;
        let old = find(&all, number)?;
        let route = match to {
            Destination::NodePort(node_port) => Route { host, node_port, target: Target::Nodes },
            Destination::Service { name, port } => {
                let relay = reach::relay_to(env, namespace, &name, port.as_deref());
                let relay = unless_interrupted(&env.executor.interrupt, relay).await?;
                let others = || all.iter().filter(|one| one.route.host.port() != number);
                let is_free = |port: &u16| others().all(|one| one.route.node_port != *port);
                let node_port =
                    old.map(|old| old.route.node_port).or(relay::PORTS.into_iter().find(is_free));
                Route {
                    host,
                    node_port: node_port.unwrap_or_default(),
                    target: Target::Service(relay),
                }
            }
        };
        match old {
            Some(old) if old.route != route => {
                return Err(eyre!(
                    "port {number} is published already, as {}",
                    spelling(&old.route)
                )
                .hint(format!("run `kindrs delete port {number} --name {name}` first")));
            }
            Some(old) if old.container.state == State::Running => return Ok(route),
            Some(old) => old.remove(cluster).await?,
            None => {}
        }
        let image = image::ensure_haproxy(engine, &spec.extras, progress);
        let image = &unless_interrupted(&env.executor.interrupt, image).await?;
        let site = Site { engine, cluster, spec, image, run: &env.run };
        match ports::publish(&site, route.clone()).await {
            Err(error) if error::is::<PortInUse>(&error) => {
                return Err(error.hint("choose another host port"));
            }
            published => published?,
        }
        // Scripts publish a NodePort before they create its Service.
        if route.target == Target::Nodes
            && matches!(reach::is_served(cluster, route.node_port).await, Ok(false))
        {
            env.events().warn(format!(
                "nothing answers on port {} of the nodes yet; to reach a Service of any type, use \
                 {number}:svc/NAME instead",
                route.node_port
            ));
        }
        Ok(route)
    };
    request.locked(create).await
}

/// Closes a published port, and returns whether it existed.
pub async fn delete(request: &Request<'_>, host_port: u16) -> Result<bool> {
    let delete = async |tx: &Transaction<'_>| {
        let cluster = &tx.env.cluster().await?;
        match find(&ports::list(cluster).await?, host_port)? {
            Some(old) => old.remove(cluster).await.map(|()| true),
            None => Ok(false),
        }
    };
    request.locked(delete).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_is_on_loopback_unless_it_names_an_address() {
        let service = |name: &str, port: Option<&str>| Destination::Service {
            name: name.into(),
            port: port.map(Into::into),
        };
        for (text, host, to) in [
            ("8080:30080/tcp", "127.0.0.1:8080", Destination::NodePort(30080)),
            ("[::]:80:30080", "[::]:80", Destination::NodePort(30080)),
            ("8080:svc/udp", "127.0.0.1:8080", service("udp", None)),
            ("[::1]:80:service/web:http", "[::1]:80", service("web", Some("http"))),
        ] {
            assert_eq!(text.parse(), Ok(Mapping { host: host.parse().unwrap(), to }));
        }
        for text in ["80", "0:80", "80:0", "0.0.0.0:0:80", "80:65536", "host:80:80", "53:53/udp"] {
            assert!(text.parse::<Mapping>().is_err(), "{text}");
        }
        for text in [
            "svc/web",
            "80:web",
            "80:pod/web",
            "80:svc/",
            "80:svc/web:",
            "80:svc/:80",
            "53:svc/dns:53/udp",
        ] {
            assert!(text.parse::<Mapping>().is_err(), "{text}");
        }
    }
}

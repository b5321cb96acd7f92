//! Leading nodes to a proxy on the host's loopback address, which in a node would mean the node.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use url::Url;

use super::{Env, haproxy};
use crate::base::error::{Result, WrapErr};
use crate::config::ClusterSpec;
use crate::engine::{ContainerSpec, Network};
use crate::node::Node;
use crate::render::zones::HOST_NAME;
use crate::state::{HostSettings, labels};
use crate::{image, render};

/// Returns a proxy's URL and its address, if that is this machine's loopback.
fn on_loopback(text: &str) -> Option<(Url, SocketAddr)> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{text}")).ok()?;
    let address: IpAddr = match url.host_str()?.trim_matches(['[', ']']) {
        "localhost" | "0.0.0.0" => Ipv4Addr::LOCALHOST.into(),
        other => other.parse().ok()?,
    };
    let port = url.port_or_known_default().unwrap_or(1080);
    address.is_loopback().then_some((url, (address, port).into()))
}

/// Returns a port above the ephemeral range. All clusters' relays to one proxy share it.
fn relay_port(proxy: SocketAddr) -> u16 {
    61000 + proxy.port() % 4500
}

/// Points the settings at an address that nodes reach. On Linux, that is a relay on their gateway.
pub async fn reach(
    env: &Env,
    spec: &ClusterSpec,
    host: &mut HostSettings,
    network: &Network,
) -> Result<()> {
    let engine = &env.engine;
    let facts = engine.facts();
    let is_here = !facts.rootless && engine.remote_host().is_none();
    let gateway = network.gateways.iter().find(|address| address.is_ipv4()).filter(|_| is_here);
    let mut routes = BTreeMap::new();
    for text in host.proxy_urls() {
        let Some((mut url, proxy)) = on_loopback(text) else { continue };
        match gateway {
            _ if facts.in_vm => url.set_host(Some(HOST_NAME))?,
            Some(&gateway) => {
                routes.insert((gateway, relay_port(proxy)).into(), proxy);
                url.set_host(Some(&gateway.to_string()))?;
                url.set_port(Some(relay_port(proxy))).unwrap_or_default();
            }
            None => {
                env.events().warn(format!(
                    "nodes on this engine cannot reach the proxy at {proxy}, so their pulls fail; \
                     name it by another address than loopback"
                ));
                continue;
            }
        }
        *text = url.into();
    }
    if routes.is_empty() {
        return Ok(());
    }
    let labels = [(labels::HELPER, &env.name), (labels::RUN, &env.run)];
    let container = ContainerSpec {
        name: format!("{}_proxy-{}", env.name, env.run),
        image: image::ensure_haproxy(engine, &spec.extras, &env.progress()).await?,
        labels: labels.map(|(key, value)| (key.to_owned(), value.clone())).into(),
        network: Some("host".into()),
        ..ContainerSpec::default()
    };
    let relay =
        Node::new(engine.clone(), engine.create_container(&container).await?, container.name);
    haproxy::write_config(&relay, &render::haproxy::proxy_relay(&routes, &network.subnets)?)
        .await?;
    haproxy::start(&relay).await.wrap_err("cannot lead the nodes to the proxy on loopback")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_found_however_it_is_written() {
        for (text, address) in [
            ("http://127.0.0.1:3128", Some("127.0.0.1:3128")),
            ("localhost:3128", Some("127.0.0.1:3128")),
            ("http://me:secret@LOCALHOST/", Some("127.0.0.1:80")),
            ("socks5://127.0.0.2:9050", Some("127.0.0.2:9050")),
            ("http://[::1]:3128", Some("[::1]:3128")),
            ("http://localhost.example:3128", None),
            ("http://172.18.0.1:64128/", None),
        ] {
            let found = on_loopback(text).map(|(_, address)| address.to_string());
            assert_eq!(found.as_deref(), address, "{text}");
        }
    }
}

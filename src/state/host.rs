//! What the user's environment and the engine add to a cluster.

use ipnet::IpNet;

use super::roster::Roster;
use super::shared;
use crate::config::ClusterSpec;
use crate::engine::{Container, Engine, Proxies};
use crate::render::{registries, zones};

pub const NETWORK_VARIABLE: &str = "KIND_EXPERIMENTAL_DOCKER_NETWORK";
const PODMAN_NETWORK_VARIABLE: &str = "KIND_EXPERIMENTAL_PODMAN_NETWORK";
const SNAPSHOTTER_VARIABLE: &str = "KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER";

#[derive(Clone)]
pub struct HostSettings {
    pub network: String,
    /// The name of the volume that the nodes share.
    pub shared_volume: Option<String>,
    snapshotter: Option<String>,
    proxies: Proxies,
}

impl HostSettings {
    /// Reads the environment. With an engine, its client's proxy settings fill the gaps, as they do
    /// for `docker run`.
    pub fn from_environment(engine: Option<&Engine>) -> Self {
        let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
        let mut proxies = Proxies {
            http_proxy: either_case("HTTP_PROXY"),
            https_proxy: either_case("HTTPS_PROXY"),
            no_proxy: either_case("NO_PROXY"),
        };
        if let (Some(engine), None, None) = (engine, &proxies.http_proxy, &proxies.https_proxy) {
            let client = engine.client_proxies().clone();
            proxies = Proxies { no_proxy: proxies.no_proxy.or(client.no_proxy.clone()), ..client };
        }
        let is_podman = engine.is_some_and(|engine| engine.facts().podman);
        let network =
            variable(PODMAN_NETWORK_VARIABLE).filter(|_| is_podman).or(variable(NETWORK_VARIABLE));
        Self {
            network: network.unwrap_or_else(|| "kind".to_owned()),
            shared_volume: Some(shared::fresh_name()),
            snapshotter: variable(SNAPSHOTTER_VARIABLE),
            proxies,
        }
    }

    /// Returns the settings for the cluster that the command `run` creates. No volume spans
    /// engines.
    pub fn for_new(engine: &Engine, spec: &ClusterSpec, run: &str) -> Self {
        let local = Self::from_environment(Some(engine));
        match spec.spans_engines() {
            true => Self { network: Roster::network_of(run), shared_volume: None, ..local },
            false => local,
        }
    }

    /// Returns the settings of an existing node, for the nodes that join it.
    pub fn of(node: &Container) -> Self {
        let variable = |name: &str| node.env.get(name).filter(|value| !value.is_empty()).cloned();
        Self {
            network: node.network.clone(),
            shared_volume: shared::of(node).map(str::to_owned),
            snapshotter: variable(SNAPSHOTTER_VARIABLE),
            proxies: Proxies {
                http_proxy: variable("HTTP_PROXY"),
                https_proxy: variable("HTTPS_PROXY"),
                no_proxy: variable("NO_PROXY"),
            },
        }
    }

    /// Picks a new shared volume, for nodes that replace all the present ones.
    pub fn with_fresh_volume(self) -> Self {
        Self { shared_volume: Some(shared::fresh_name()), ..self }
    }

    pub fn proxy_urls(&mut self) -> impl Iterator<Item = &mut String> {
        self.proxies.http_proxy.iter_mut().chain(&mut self.proxies.https_proxy)
    }

    /// Returns the proxy variables for a container that only makes outgoing calls.
    pub fn proxy_env(&self) -> Vec<(String, String)> {
        let Proxies { http_proxy, https_proxy, no_proxy } = &self.proxies;
        let all =
            [("HTTP_PROXY", http_proxy), ("HTTPS_PROXY", https_proxy), ("NO_PROXY", no_proxy)];
        let is_used = http_proxy.is_some() || https_proxy.is_some();
        let set = |(name, value): (&str, &Option<String>)| Some((name.to_owned(), value.clone()?));
        all.into_iter().filter(|_| is_used).filter_map(set).collect()
    }

    /// Returns the environment of a node on a network with these subnets.
    pub fn node_env(&self, spec: &ClusterSpec, subnets: &[IpNet]) -> Vec<(String, String)> {
        let mut env = Vec::new();
        if let Some(snapshotter) = &self.snapshotter {
            env.push((SNAPSHOTTER_VARIABLE.to_owned(), snapshotter.clone()));
        }
        let Proxies { http_proxy: http, https_proxy: https, no_proxy } = &self.proxies;
        if http.is_none() && https.is_none() && no_proxy.is_none() {
            return env;
        }
        let networking = &spec.networking;
        let inside = networking.service_subnets.iter().chain(&networking.pod_subnets);
        let mut direct: Vec<_> = subnets.iter().map(IpNet::to_string).collect();
        direct.extend(no_proxy.iter().flat_map(|list| list.split(',')).map(str::to_owned));
        direct.extend(inside.map(IpNet::to_string));
        direct.extend(spec.nodes.iter().map(|node| node.name.clone()));
        // A cluster may grow one.
        direct.push(spec.load_balancer_name());
        direct.extend([registries::DOMAIN, zones::HOST_NAME].map(String::from));
        direct.extend([".svc", ".svc.cluster", ".svc.cluster.local"].map(String::from));
        let mut seen = std::collections::HashSet::new();
        direct.retain(|item| seen.insert(item.clone()));
        let direct = Some(direct.join(","));
        for (name, value) in [("HTTP_PROXY", http), ("HTTPS_PROXY", https), ("NO_PROXY", &direct)] {
            if let Some(value) = value {
                env.push((name.to_owned(), value.clone()));
                env.push((name.to_lowercase(), value.clone()));
            }
        }
        env
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

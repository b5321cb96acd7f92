//! Ports that were published on a running cluster. Each is an haproxy container in front of nodes.

use std::net::SocketAddr;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::relay::{self, Relay};
use crate::base::error::{Result, WrapErr, with_cleanup};
use crate::config::{ClusterSpec, Role, Scheme};
use crate::engine::{Container, ContainerSpec, Engine, Port, State};
use crate::node::Node;
use crate::provision::haproxy::{self, reread_config, write_config};
use crate::render::paths::HAPROXY_CONFIG;
use crate::state::{Cluster, Group, labels};
use crate::{image, render};

/// What is behind the nodes' port.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    /// Whatever the user has put there.
    #[default]
    Nodes,
    Service(Relay),
    /// Traefik's port for a scheme. `wish` is the host port that the spec names.
    Ingress {
        scheme: Scheme,
        wish: Option<u16>,
    },
}

/// A published port.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub host: SocketAddr,
    pub node_port: u16,
    pub target: Target,
}

pub struct Forwarder {
    pub container: Container,
    pub route: Route,
    node: Node,
}

/// Where a new forwarder goes, and what it is made from.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    /// The engine that has the `image`.
    pub engine: &'a Engine,
    pub cluster: &'a Cluster,
    pub spec: &'a ClusterSpec,
    pub image: &'a str,
    pub run: &'a str,
}

impl Forwarder {
    fn new(engine: &Engine, container: Container) -> Result<Option<Self>> {
        let Some(port) = container.ports.first() else { return Ok(None) };
        let target =
            container.labels.get(labels::PORT_TARGET).map(|text| serde_json::from_str(text));
        let target = target
            .transpose()
            .wrap_err_with(|| format!("cannot tell where {} leads", container.name))?;
        let host = (port.host_ip, port.host_port.unwrap_or_default()).into();
        let route = Route { host, node_port: port.container, target: target.unwrap_or_default() };
        let node = Node::new(engine.clone(), container.id.clone(), &container.name);
        Ok(Some(Self { container, route, node }))
    }

    /// Returns whether the config has changed.
    async fn configure(&self, spec: &ClusterSpec) -> Result<bool> {
        let roles: &[_] = match self.route.target {
            Target::Nodes => &[Role::ControlPlane, Role::Worker],
            Target::Service(_) | Target::Ingress { .. } => &[Role::ControlPlane],
        };
        let config = render::haproxy::port(spec, roles, self.route.node_port)?;
        if self.node.read_text(HAPROXY_CONFIG).await?.as_ref() == Some(&config) {
            return Ok(false);
        }
        write_config(&self.node, &config).await.map(|()| true)
    }

    /// Starts the forwarder, and waits until it listens.
    pub async fn start(&self) -> Result<()> {
        match self.container.state {
            State::Running => Ok(()),
            State::Paused => self.node.engine().unpause(self.node.id()).await,
            _ => haproxy::start(&self.node).await,
        }
    }

    pub async fn stop(&self) -> Result<()> {
        self.node.engine().stop(self.node.id(), std::time::Duration::ZERO).await
    }

    pub async fn remove(&self, cluster: &Cluster) -> Result<()> {
        self.node.engine().remove(self.node.id()).await?;
        if let Target::Service(_) = self.route.target {
            let planes = cluster.group(Group::ControlPlane);
            try_join_all(planes.map(|plane| relay::close(plane, self.route.node_port))).await?;
        }
        Ok(())
    }
}

/// Returns the cluster's forwarders, sorted by host port.
pub async fn list(cluster: &Cluster) -> Result<Vec<Forwarder>> {
    let engine = cluster.primary_engine()?;
    let helpers = engine.list_containers(labels::PORT, Some(&cluster.name)).await?;
    let all = helpers.into_iter().filter_map(|one| Forwarder::new(engine, one).transpose());
    let mut all = all.collect::<Result<Vec<_>>>()?;
    all.sort_by_key(|forwarder| forwarder.route.host.port());
    Ok(all)
}

/// Creates and starts a forwarder, and removes it again on failure.
pub async fn publish(site: &Site<'_>, route: Route) -> Result<()> {
    let Site { engine, cluster, spec, image, run } = *site;
    let host = route.host;
    let image = image::share(engine, image, cluster.primary_engine()?, &image::silent()).await?;
    let engine = cluster.primary_engine()?;
    let mut labels = vec![
        (labels::HELPER, cluster.name.clone()),
        (labels::PORT, cluster.name.clone()),
        (labels::RUN, run.to_owned()),
    ];
    if route.target != Target::Nodes {
        labels.push((labels::PORT_TARGET, serde_json::to_string(&route.target)?));
    }
    let container = ContainerSpec {
        name: format!("{}_port-{}", cluster.name, host.port()),
        image,
        labels: labels.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        network: Some(cluster.control_plane()?.container.network.clone()),
        ports: vec![Port {
            container: route.node_port,
            protocol: "tcp".into(),
            host_ip: host.ip(),
            host_port: Some(host.port()),
        }],
        ..ContainerSpec::default()
    };
    let id = engine.create_container(&container).await?;
    let node = Node::new(engine.clone(), id.clone(), container.name);
    let forwarder = Forwarder { container: engine.inspect(&id).await?, route, node };
    let start = async {
        if let Route { target: Target::Service(relay), node_port, .. } = &forwarder.route {
            let planes = cluster.group(Group::ControlPlane);
            try_join_all(planes.map(|plane| relay.open(plane, *node_port))).await?;
        }
        forwarder.configure(spec).await?;
        forwarder.start().await
    };
    match start.await {
        Err(error) => with_cleanup(Err(error), forwarder.remove(cluster).await),
        done => done,
    }
}

/// Points a cluster's ports at the nodes of `spec`. Open connections live on.
pub async fn follow(cluster: &Cluster, spec: &ClusterSpec) -> Result<()> {
    let one = async |forwarder: Forwarder| {
        if let Route { target: Target::Service(relay), node_port, .. } = &forwarder.route {
            let planes = cluster
                .group(Group::ControlPlane)
                .filter(|plane| spec.node(plane.name()).is_some());
            try_join_all(planes.map(|plane| relay.ensure_open(plane, *node_port))).await?;
        }
        if forwarder.configure(spec).await? && forwarder.container.state == State::Running {
            reread_config(&forwarder.node).await?;
        }
        Result::<_>::Ok(())
    };
    try_join_all(list(cluster).await?.into_iter().map(one)).await.map(drop)
}

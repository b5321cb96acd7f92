//! Ports that were published on a running cluster. Each is an haproxy container in front of all nodes.

use futures::future::{join_all, try_join_all};

use super::haproxy::{reread_config, write_config};
use crate::config::ClusterSpec;
use crate::engine::{Container, ContainerSpec, Engine, Port, State};
use crate::error::{Result, all_ok, with_cleanup};
use crate::node::Node;
use crate::render::paths::HAPROXY_CONFIG;
use crate::state::labels;
use crate::{deadline, render};

pub struct Forwarder {
    pub container: Container,
    pub port: Port,
    node: Node,
}

impl Forwarder {
    fn new(engine: &Engine, container: Container) -> Option<Self> {
        let port = container.ports.first()?.clone();
        let node = Node::new(engine.clone(), container.id.clone(), &container.name);
        Some(Self { container, port, node })
    }

    /// Returns whether the config has changed.
    async fn configure(&self, spec: &ClusterSpec) -> Result<bool> {
        let config = render::haproxy::port(spec, self.port.container)?;
        if self.node.read_text(HAPROXY_CONFIG).await?.as_ref() == Some(&config) {
            return Ok(false);
        }
        write_config(&self.node, &config).await.map(|()| true)
    }

    /// Returns once it listens.
    async fn start(&self) -> Result<()> {
        let (engine, id) = (self.node.engine(), self.node.id());
        if self.container.state == State::Running {
            return Ok(());
        }
        engine.start(id).await?;
        let listens = |line: &str| line.contains("Loading success");
        engine.await_log_line(id, listens, deadline::secs(60)).await?;
        engine.keep_running(id).await
    }

    async fn stop(&self) -> Result<()> {
        self.node.engine().stop(self.node.id(), std::time::Duration::ZERO).await
    }
}

/// In the order of their host ports.
pub async fn list(engine: &Engine, cluster: &str) -> Result<Vec<Forwarder>> {
    let helpers = engine.list_containers(labels::PORT, Some(cluster)).await?;
    let mut all: Vec<_> =
        helpers.into_iter().filter_map(|one| Forwarder::new(engine, one)).collect();
    all.sort_by_key(|forwarder| forwarder.port.host_port);
    Ok(all)
}

/// A failure leaves nothing.
pub async fn publish(
    engine: &Engine,
    spec: &ClusterSpec,
    network: &str,
    image: &str,
    port: Port,
) -> Result<()> {
    let cluster = spec.name.as_str();
    let container = ContainerSpec {
        name: format!("{cluster}_port-{}", port.host_port.unwrap_or_default()),
        image: image.to_owned(),
        labels: [labels::HELPER, labels::PORT]
            .map(|key| (key.to_owned(), cluster.to_owned()))
            .into(),
        network: Some(network.to_owned()),
        ports: vec![port.clone()],
        ..ContainerSpec::default()
    };
    let id = engine.create_container(&container).await?;
    let start = async {
        let node = Node::new(engine.clone(), id.clone(), container.name);
        let forwarder = Forwarder { container: engine.inspect(&id).await?, port, node };
        forwarder.configure(spec).await?;
        forwarder.start().await
    };
    match start.await {
        Err(error) => with_cleanup(Err(error), engine.remove(&id).await),
        done => done,
    }
}

/// Points a cluster's ports at the nodes of `spec`. Open connections live on.
pub async fn follow(engine: &Engine, spec: &ClusterSpec) -> Result<()> {
    let one = async |forwarder: Forwarder| {
        if forwarder.configure(spec).await? && forwarder.container.state == State::Running {
            reread_config(&forwarder.node).await?;
        }
        Result::<_>::Ok(())
    };
    try_join_all(list(engine, spec.name.as_str()).await?.into_iter().map(one)).await.map(drop)
}

/// Ports stop and start with their whole cluster.
pub async fn switch(engine: &Engine, cluster: &str, on: bool) -> Result<()> {
    let one = async |one: Forwarder| if on { one.start().await } else { one.stop().await };
    all_ok(join_all(list(engine, cluster).await?.into_iter().map(one)).await)
}

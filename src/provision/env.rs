//! What is the same for every task of a command.

use std::sync::Arc;
use std::time::Duration;

use crate::base::error::Result;
use crate::base::verbose;
use crate::config::ClusterSpec;
use crate::engine::Engine;
use crate::image;
use crate::pipeline::{Events, Executor, Graph, Handoff, Task};
use crate::state::Cluster;

#[derive(Clone)]
pub struct Env {
    /// The user's engine, where images come from. A container may be on another.
    pub engine: Engine,
    pub executor: Executor,
    /// The cluster's name.
    pub name: String,
    /// Labels the containers that this command makes.
    pub run: String,
    /// How long to wait for a usable cluster.
    pub wait: Duration,
    /// How long pods get to leave a node; zero leaves them where they are.
    pub drain_limit: Duration,
    /// Shortens the grace periods of pods whose node stops.
    pub grace_limit: Option<Duration>,
    pub uses_cache: bool,
}

impl Env {
    pub fn events(&self) -> &Events {
        &self.executor.events
    }

    /// Returns the cluster's containers as they are now.
    pub async fn cluster(&self) -> Result<Cluster> {
        Cluster::open(&self.engine, &self.name).await
    }

    /// Returns the engine on which the spec has this container.
    pub async fn engine_of(&self, spec: &ClusterSpec, container: &str) -> Result<Engine> {
        match spec.engine_of(container) {
            Some(other) => self.engine.peer(other).await,
            None => Ok(self.engine.clone()),
        }
    }

    pub async fn run(&self, graph: Graph<'_>) -> Result<()> {
        self.executor.run(&graph, &()).await.map(drop)
    }

    /// Runs a single task on each of these nodes.
    pub async fn each(
        &self,
        task: Task<'_>,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        body: impl AsyncFn(&str) -> Result<()>,
    ) -> Result<()> {
        let mut graph = Graph::default();
        graph.add(task.each(names, body));
        self.run(graph).await
    }

    /// Runs a single task, and returns what its body does.
    pub async fn once<T>(&self, task: Task<'_>, body: impl AsyncFn() -> Result<T>) -> Result<T> {
        let result = Handoff::default();
        let mut graph = Graph::default();
        graph.add(task.once(async || body().await.map(|value| result.put(value))));
        self.run(graph).await?;
        result.into_inner()
    }

    /// Shows the progress of work on images as the calling task's status.
    pub fn progress(&self) -> image::Progress {
        let events = self.events().clone();
        let status = events.status_sender();
        Arc::new(move |report| match report {
            image::Report::Notice(text) => events.notice(text),
            image::Report::Status(text) => status(text),
        })
    }

    /// Like `progress`, but shows notices only with `-v`.
    pub fn quiet_progress(&self) -> image::Progress {
        let loud = self.progress();
        Arc::new(move |report| match report {
            image::Report::Notice(text) => tracing::debug!(target: verbose::STEPS, "{text}"),
            status => loud(status),
        })
    }
}

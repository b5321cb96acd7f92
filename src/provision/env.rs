//! What is the same for every task of a command.

use std::sync::Arc;
use std::time::Duration;

use super::ids::TaskId;
use crate::base::error::Result;
use crate::base::verbose;
use crate::config::ClusterSpec;
use crate::engine::Engine;
use crate::image;
use crate::pipeline::{Events, Executor, Graph, Task, Timings};
use crate::state::Cluster;

#[derive(Clone)]
pub struct Env {
    /// The user's own, where images come from. Each container has its own too.
    pub engine: Engine,
    pub executor: Executor,
    /// The cluster's.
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

    /// The cluster's containers as they are now.
    pub async fn cluster(&self) -> Result<Cluster> {
        Cluster::open(&self.engine, &self.name).await
    }

    /// The engine on which the spec has this container.
    pub async fn engine_of(&self, spec: &ClusterSpec, container: &str) -> Result<Engine> {
        match spec.engine_of(container) {
            Some(other) => self.engine.peer(other).await,
            None => Ok(self.engine.clone()),
        }
    }

    pub async fn run(
        &self,
        tasks: impl IntoIterator<Item = Task<TaskId>>,
        work: impl AsyncFn(TaskId, &str) -> Result<()>,
    ) -> Result<Timings> {
        self.executor.run(&Graph::new(tasks)?, work).await
    }

    /// Runs one task on each of these nodes.
    pub async fn each(
        &self,
        id: TaskId,
        names: &[impl AsRef<str>],
        work: impl AsyncFn(&str) -> Result<()>,
    ) -> Result<()> {
        self.run([Task::on(names, id)], async |_, name| work(name).await).await.map(drop)
    }

    pub async fn once(&self, id: TaskId, work: impl AsyncFn() -> Result<()>) -> Result<()> {
        self.run([Task::once(id)], async |_, _| work().await).await.map(drop)
    }

    pub fn progress(&self, task: TaskId) -> image::Progress {
        let events = self.events().clone();
        Arc::new(move |report| match report {
            image::Report::Notice(text) => events.notice(text),
            image::Report::Status(text) => events.status(task, text),
        })
    }

    /// Shows notices only with `-v`.
    pub fn quiet_progress(&self, task: TaskId) -> image::Progress {
        let loud = self.progress(task);
        Arc::new(move |report| match report {
            image::Report::Notice(text) => tracing::debug!(target: verbose::STEPS, "{text}"),
            status => loud(status),
        })
    }
}

/// For the arm of a `match` that stands for the tasks which are not in the graph.
pub fn unplanned(id: TaskId) -> Result<()> {
    Err(crate::base::error::eyre!("the task {id:?} has no work here; this is a bug in kindrs"))
}

//! A cluster that a test holds.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::Error;
use super::job::{Background, Job};
use crate::base::error::{Result, unless_interrupted};
use crate::engine::Engine;
use crate::image;
use crate::image::load::Images;
use crate::ops::images::TargetNodes;
use crate::ops::owned::Owned;
use crate::ops::pool::Lease;
use crate::ops::throwaway::Throwaway;
use crate::ops::{Request, reset};
use crate::pipeline::Executor;

pub(super) enum Holder {
    Throwaway(Throwaway),
    Lease(Box<Lease>),
}

impl Holder {
    fn cluster(&self) -> &Owned {
        match self {
            Self::Throwaway(throwaway) => &throwaway.cluster,
            Self::Lease(lease) => &lease.cluster,
        }
    }

    async fn end(&self, engine: &Engine, executor: &Executor) -> Result<()> {
        match self {
            Self::Throwaway(throwaway) => throwaway.delete(engine).await,
            Self::Lease(lease) => lease.give_back(engine, executor).await,
        }
    }
}

/// A cluster with a kubeconfig of its own, on the engine that `kindrs` would use.
///
/// Dropping it deletes the cluster, or resets it and gives it back to its [`Pool`](crate::Pool), which blocks for
/// up to a second. If that happens during a panic, its logs are saved first. If the process ends without dropping
/// it, as when it is killed, the engine deletes or frees the cluster within seconds.
pub struct Cluster {
    holder: Arc<Holder>,
    logs: Option<PathBuf>,
    has_ended: bool,
    _background: Arc<Background>,
}

impl Cluster {
    pub(super) fn new(holder: Holder, logs: Option<PathBuf>, background: Arc<Background>) -> Self {
        Self { holder: Arc::new(holder), logs, has_ended: false, _background: background }
    }

    /// Returns what to pass to `kindrs --name`.
    pub fn name(&self) -> &str {
        &self.holder.cluster().name
    }

    /// Returns a file whose only context is this cluster.
    pub fn kubeconfig(&self) -> &Path {
        &self.holder.cluster().kubeconfig.path
    }

    /// Copies an image from the engine into every node.
    pub async fn load_image(&self, image: &str) -> Result<(), Error> {
        let name = self.name().to_owned();
        let images = [image.to_owned()];
        let job = Job::start(async move |engine, executor| {
            let targets = TargetNodes::find(&engine, &name, &[]).await?;
            let silent = image::silent();
            let load = targets.load(Images::Engine(&images), &silent);
            unless_interrupted(&executor.interrupt, load).await.map(drop)
        });
        job.finish().await
    }

    /// Puts the cluster back to the end of its setup, as `kindrs reset` does. Open clients and watches go on working.
    pub async fn reset(&self) -> Result<(), Error> {
        self.reset_with(false).await
    }

    /// Like [`reset`](Self::reset), and also restarts the setup's workloads.
    pub async fn reset_and_restart(&self) -> Result<(), Error> {
        self.reset_with(true).await
    }

    async fn reset_with(&self, restarts_workloads: bool) -> Result<(), Error> {
        let holder = self.holder.clone();
        let job = Job::start(async move |engine, executor| {
            let Owned { name, kubeconfig } = holder.cluster();
            let request = Request::new(&engine, &executor, name, Some(&kubeconfig.path));
            reset::reset(&request, restarts_workloads).await.map(drop)
        });
        job.finish().await
    }

    /// Saves what it can of the cluster's logs, objects and events, and returns the directory.
    pub async fn export_logs(&self) -> Result<PathBuf, Error> {
        let holder = self.holder.clone();
        let logs = self.logs.clone();
        Job::start(async move |engine, _| {
            holder.cluster().save_logs(&engine, logs.as_deref()).await
        })
        .finish()
        .await
    }

    /// Does what dropping it would, but without blocking, and reports a failure.
    pub async fn delete(mut self) -> Result<(), Error> {
        self.has_ended = true;
        let holder = self.holder.clone();
        Job::start(async move |engine, executor| holder.end(&engine, &executor).await)
            .finish()
            .await
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("name", &self.name()).finish_non_exhaustive()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let holder = self.holder.clone();
        let logs = self.logs.take();
        let failed = std::thread::panicking();
        let job = Job::start(async move |engine, executor| {
            if failed && let Ok(dir) = holder.cluster().save_logs(&engine, logs.as_deref()).await {
                executor.events.notice(format!("the nodes' logs are in {}", dir.display()));
            }
            holder.end(&engine, &executor).await
        });
        if let Err(error) = job.wait() {
            eprintln!("kindrs: {error}");
        }
    }
}

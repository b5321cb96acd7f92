//! The public Rust API.

mod error;
mod job;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::error::Error;
use self::job::Job;
use crate::config::{self, Overrides};
use crate::error::unless_interrupted;
use crate::ops::create::for_engine;
use crate::ops::throwaway::{Throwaway, fresh_name};
use crate::{image, state};

/// Says what a [`Cluster`] is to be like. By default it is one node with a new name.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    config: Option<String>,
    image: Option<String>,
    logs: Option<PathBuf>,
}

impl Builder {
    /// The text of a config in either format. Its `name` is ignored.
    pub fn config(self, yaml: impl Into<String>) -> Self {
        Self { config: Some(yaml.into()), ..self }
    }

    /// The image of every node, whatever the config says.
    pub fn image(self, image: impl Into<String>) -> Self {
        Self { image: Some(image.into()), ..self }
    }

    /// Where the nodes' logs go, if not to a new temporary directory.
    pub fn logs(self, directory: impl Into<PathBuf>) -> Self {
        Self { logs: Some(directory.into()), ..self }
    }

    /// Returns once the cluster is usable. A failure leaves no cluster, and neither does dropping
    /// the future.
    pub async fn create(self) -> Result<Cluster, Error> {
        let Self { config, image, logs } = self;
        let overrides = Overrides { name: Some(fresh_name()), image, ..Overrides::default() };
        let loaded = match config {
            Some(text) => config::parse(text.as_bytes(), "the config", &overrides),
            None => config::load(None, &overrides),
        };
        let loaded = loaded.map_err(Error::of)?;
        let job = Job::start(async move |engine, executor| {
            loaded.warnings.iter().for_each(|warning| executor.events.warn(warning));
            let spec = for_engine(loaded, &engine);
            let inner = Throwaway::create(&engine, &executor, spec, logs.as_deref()).await?;
            Ok(Cluster { inner: Arc::new(inner), logs, deleted: false })
        });
        job.finish().await
    }
}

/// A throwaway cluster with a kubeconfig of its own, on the engine that `kindrs` would use.
///
/// Dropping it deletes the cluster, which blocks for about a second. If that happens during a panic,
/// the nodes' logs are saved first.
pub struct Cluster {
    inner: Arc<Throwaway>,
    logs: Option<PathBuf>,
    deleted: bool,
}

impl Cluster {
    /// Begins to describe a cluster.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// What to pass to `kindrs --name`.
    pub fn name(&self) -> &str {
        &self.inner.name
    }

    /// A file whose only context is this cluster.
    pub fn kubeconfig(&self) -> &Path {
        &self.inner.kubeconfig
    }

    /// Copies an image from the engine into every node.
    pub async fn load_image(&self, image: &str) -> Result<(), Error> {
        let (inner, images) = (self.inner.clone(), [image.to_owned()]);
        let job = Job::start(async move |engine, executor| {
            let cluster = state::Cluster::open(&engine, &inner.name).await?;
            let nodes: Vec<_> = cluster.nodes().map(|member| member.node.clone()).collect();
            let silent: image::Progress = Arc::new(drop);
            let load = image::load::docker_images(&engine, &nodes, &images, &silent);
            unless_interrupted(&executor.interrupt, load).await
        });
        job.finish().await
    }

    /// Saves what it can of the nodes' logs, and returns the directory.
    pub async fn export_logs(&self) -> Result<PathBuf, Error> {
        let (inner, logs) = (self.inner.clone(), self.logs.clone());
        Job::start(async move |engine, _| inner.save_logs(&engine, logs.as_deref()).await)
            .finish()
            .await
    }

    /// Deletes the cluster as dropping it would, but without blocking, and reports a failure.
    pub async fn delete(mut self) -> Result<(), Error> {
        self.deleted = true;
        let inner = self.inner.clone();
        Job::start(async move |engine, _| inner.delete(&engine).await).finish().await
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("name", &self.name()).finish_non_exhaustive()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.deleted {
            return;
        }
        let (inner, logs, failed) =
            (self.inner.clone(), self.logs.take(), std::thread::panicking());
        let job = Job::start(async move |engine, executor| {
            if failed && let Ok(dir) = inner.save_logs(&engine, logs.as_deref()).await {
                executor.events.notice(format!("the nodes' logs are in {}", dir.display()));
            }
            inner.delete(&engine).await
        });
        if let Err(error) = job.wait() {
            eprintln!("kindrs: {error}");
        }
    }
}

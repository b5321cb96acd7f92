//! The public Rust API.

mod error;
mod job;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::error::Error;
use self::job::{Background, Job};
use crate::base::error::{Hint, eyre, unless_interrupted};
use crate::config::{self, Overrides};
use crate::image;
use crate::image::load::Images;
use crate::ops::create::{CacheChoice, Recipe};
use crate::ops::engines::for_engine;
use crate::ops::images::TargetNodes;
use crate::ops::throwaway::{Throwaway, fresh_name};

/// Says what a [`Cluster`] is to be like. By default it is one node with a new name.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    source: Source,
    image: Option<String>,
    cache: CacheChoice,
    logs: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
enum Source {
    #[default]
    Nothing,
    Text(String),
    File(PathBuf),
    Snapshot(String),
}

impl Builder {
    /// Sets the text of a config in either format. Its `name` is ignored, and the paths in its
    /// `setup` are relative to the working directory.
    pub fn config(self, yaml: impl Into<String>) -> Self {
        Self { source: Source::Text(yaml.into()), ..self }
    }

    /// Reads the config from a file, to which the paths in its `setup` are relative.
    pub fn config_file(self, path: impl Into<PathBuf>) -> Self {
        Self { source: Source::File(path.into()), ..self }
    }

    /// Makes it a clone of this snapshot's cluster, in place of any config.
    pub fn from_snapshot(self, snapshot: impl Into<String>) -> Self {
        Self { source: Source::Snapshot(snapshot.into()), ..self }
    }

    /// Takes the config's finished setup from the cache, or saves it there.
    pub fn cache(mut self) -> Self {
        self.cache.is_wanted = true;
        self
    }

    /// Turns on the [`cache`](Self::cache), and keeps its entries as files in this directory too.
    pub fn cache_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.cache.directory = Some(directory.into());
        self
    }

    /// Sets the image of every node, whatever the config says.
    pub fn image(self, image: impl Into<String>) -> Self {
        Self { image: Some(image.into()), ..self }
    }

    /// Sets the directory for the nodes' logs, which is otherwise a new temporary one.
    pub fn logs(self, directory: impl Into<PathBuf>) -> Self {
        Self { logs: Some(directory.into()), ..self }
    }

    /// Returns once the cluster is usable and its setup is done. A failure leaves no cluster, and
    /// neither does dropping the future.
    pub async fn create(self) -> Result<Cluster, Error> {
        let Self { source, image, cache, logs } = self;
        let overrides = Overrides { name: Some(fresh_name()), image, ..Overrides::default() };
        let loaded = match &source {
            Source::Text(text) => config::parse(text.as_bytes(), "the config", &overrides),
            Source::File(path) => config::load(Some(path), &overrides),
            Source::Snapshot(_) if overrides.image.is_some() => {
                Err(eyre!("a clone has its snapshot's images").hint("leave out `image`"))
            }
            Source::Snapshot(_) | Source::Nothing => config::load(None, &overrides),
        };
        let loaded = loaded.map_err(Error::of)?;
        let job = Job::start_lasting(async move |engine, executor, background| {
            loaded.warnings.iter().for_each(|warning| executor.events.warn(warning));
            let name = loaded.spec.name.to_string();
            let recipe = match source {
                Source::Snapshot(snapshot) => Recipe::Snapshot(snapshot),
                _ => Recipe::of(for_engine(loaded, &engine).await?, cache),
            };
            let inner =
                Throwaway::create(&engine, &executor, name, recipe, logs.as_deref()).await?;
            Ok(Cluster { inner: Arc::new(inner), logs, deleted: false, _background: background })
        });
        job.finish().await
    }
}

/// A throwaway cluster with a kubeconfig of its own, on the engine that `kindrs` would use.
///
/// Dropping it deletes the cluster, which blocks for about a second. If that happens during a panic,
/// the nodes' logs are saved first. If the process ends without dropping it, as when it is killed, the
/// engine deletes the cluster within seconds.
pub struct Cluster {
    inner: Arc<Throwaway>,
    logs: Option<PathBuf>,
    deleted: bool,
    _background: Arc<Background>,
}

impl Cluster {
    /// Begins to describe a cluster.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Returns what to pass to `kindrs --name`.
    pub fn name(&self) -> &str {
        &self.inner.name
    }

    /// Returns a file whose only context is this cluster.
    pub fn kubeconfig(&self) -> &Path {
        &self.inner.kubeconfig.path
    }

    /// Copies an image from the engine into every node.
    pub async fn load_image(&self, image: &str) -> Result<(), Error> {
        let inner = self.inner.clone();
        let images = [image.to_owned()];
        let job = Job::start(async move |engine, executor| {
            let targets = TargetNodes::find(&engine, &inner.name, &[]).await?;
            let silent = image::silent();
            let load = targets.load(Images::Engine(&images), &silent);
            unless_interrupted(&executor.interrupt, load).await.map(drop)
        });
        job.finish().await
    }

    /// Saves what it can of the nodes' logs, and returns the directory.
    pub async fn export_logs(&self) -> Result<PathBuf, Error> {
        let inner = self.inner.clone();
        let logs = self.logs.clone();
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
        let inner = self.inner.clone();
        let logs = self.logs.take();
        let failed = std::thread::panicking();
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

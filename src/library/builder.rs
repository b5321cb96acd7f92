//! Describing a cluster, and creating it.

use std::path::PathBuf;

use super::cluster::{Cluster, Holder};
use super::error::Error;
use super::job::Job;
use crate::base::error::{Hint, Result, eyre};
use crate::config::{self, Loaded, Overrides};
use crate::ops::create::{CacheChoice, OnFailure, Recipe};
use crate::ops::engines::for_engine;
use crate::ops::throwaway::{Throwaway, fresh_name};

impl Cluster {
    /// Begins to describe a cluster.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

/// Says what a [`Cluster`] is to be like. By default it is one node with a new name.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    source: Source,
    image: Option<String>,
    pub(super) cache: CacheChoice,
    pub(super) logs: Option<PathBuf>,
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
        let loaded = self.load().map_err(Error::of)?;
        let Self { source, cache, logs, .. } = self;
        let job = Job::start_lasting(async move |engine, executor, background| {
            loaded.warnings.iter().for_each(|warning| executor.events.warn(warning));
            let name = loaded.spec.name.to_string();
            let recipe = match source {
                Source::Snapshot(snapshot) => Recipe::Snapshot(snapshot),
                _ => Recipe::of(for_engine(loaded, &engine).await?, cache),
            };
            let on_failure = OnFailure { retain: false, logs: logs.as_deref() };
            let throwaway = Throwaway::create(&engine, &executor, name, recipe, on_failure).await?;
            Ok(Cluster::new(Holder::Throwaway(throwaway), logs, background))
        });
        job.finish().await
    }

    pub(super) fn is_clone(&self) -> bool {
        matches!(self.source, Source::Snapshot(_))
    }

    pub(super) fn load(&self) -> Result<Loaded> {
        let overrides = Overrides {
            name: Some(fresh_name()),
            image: self.image.clone(),
            ..Overrides::default()
        };
        match &self.source {
            Source::Text(text) => config::parse(text.as_bytes(), "the config", &overrides),
            Source::File(path) => config::load(Some(path), &overrides),
            Source::Snapshot(_) if overrides.image.is_some() => {
                Err(eyre!("a clone has its snapshot's images").hint("leave out `image`"))
            }
            Source::Snapshot(_) | Source::Nothing => config::load(None, &overrides),
        }
    }
}

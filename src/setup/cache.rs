//! Keeping a cluster whose setup has run, and finding it again. No failure here costs more than time.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::inputs::node_images;
use crate::base::error::{self, Report, Result, WrapErr, message};
use crate::config::setup::Setup;
use crate::config::{ClusterName, ClusterSpec};
use crate::plan::setup::{Inputs, first_uncached};
use crate::provision::Env;
use crate::render;
use crate::snapshot::{self, Contents, Damaged, Manifest, Snapshot, entries, transfer};
use crate::state::stored;

/// Counts the changes to what an entry has to satisfy, so that none from laxer rules is found.
const RULES: u32 = 2;

pub struct Slot<'a> {
    env: &'a Env,
    directory: Option<&'a Path>,
    key: String,
    /// The inputs of the steps that the entry covers.
    pub inputs: Vec<Inputs>,
    /// Whether cloning the entry has failed.
    has_failed: Cell<bool>,
}

/// Returns a digest of all that goes into a cluster, whatever its name. It gets the node images if need be.
pub async fn digest(env: &Env, spec: &ClusterSpec, inputs: &[Inputs]) -> Result<String> {
    let own = [
        format!("{} {RULES}", env!("CARGO_PKG_VERSION")),
        stored::encode(&ClusterSpec { provenance: None, ..spec.renamed(ClusterName::default()) })?,
    ];
    let images = node_images(env, spec).await?;
    let steps = inputs.iter().flat_map(|one| &one.digest);
    let parts: Vec<_> = own.iter().chain(&images).chain(steps).map(String::as_str).collect();
    Ok(hex::encode(Sha256::digest(parts.join("\n"))))
}

impl<'a> Slot<'a> {
    /// Returns `None`, after saying why, if such a cluster cannot come from the cache.
    pub async fn new(
        env: &'a Env,
        directory: Option<&'a Path>,
        spec: &ClusterSpec,
        setup: &Setup,
        inputs: &[Inputs],
    ) -> Result<Option<Self>> {
        let events = env.events();
        if spec.spans_engines() {
            events.warn("the setup cache does not work across `engines`, so every step runs");
            return Ok(None);
        }
        let uncached = first_uncached(setup.steps.iter().map(|step| &step.action), inputs);
        if let Some((index, why)) = &uncached {
            let step = &setup.steps[*index];
            events.notice(format!("The cache cannot stand for {step} or any later step: {why}."));
        }
        let inputs = &inputs[..uncached.map_or(inputs.len(), |(index, _)| index)];
        if inputs.is_empty() {
            return Ok(None);
        }
        if let Err(error) = render::clone::check(spec) {
            events.warn(format!("the setup cache is not used: {}", message(&error)));
            return Ok(None);
        }
        let key = digest(env, spec, inputs).await?;
        Ok(Some(Self { env, directory, key, inputs: inputs.into(), has_failed: Cell::new(false) }))
    }

    /// Returns the entry, whose large files are not checked yet, from the engine or else from the
    /// directory.
    pub async fn open(&self) -> Result<Option<(Snapshot, Contents)>> {
        let Env { engine, executor, .. } = self.env;
        if let Some(found) = self.or_warn(self.on_engine().await)?.flatten() {
            return Ok(Some(found));
        }
        let Some(file) = self.file().filter(|file| file.exists()) else { return Ok(None) };
        executor.events.notice(format!("Reading {} ...", file.display()));
        let imported = transfer::import(engine, &file, None, &executor.interrupt).await;
        let found = self.or_warn(self.on_engine().await)?.flatten();
        // Another command may have imported it meanwhile.
        if found.is_none() {
            self.or_warn(imported.wrap_err_with(|| format!("cannot use {}", file.display())))?;
        }
        Ok(found)
    }

    async fn on_engine(&self) -> Result<Option<(Snapshot, Contents)>> {
        let Env { engine, name, .. } = self.env;
        let Some(entry) = entries::find(engine, &self.key).await? else { return Ok(None) };
        let entry = entry.read_for(name);
        match entry.contents(engine).await {
            Ok(contents) => Ok(Some((entry, contents))),
            Err(error) => Err(self.remove_if_damaged(error).await),
        }
    }

    /// Warns that the entry could not be cloned, and marks it for replacement.
    pub async fn give_up(&self, error: Report) -> Result<()> {
        self.has_failed.set(true);
        let error = self.remove_if_damaged(error).await;
        self.or_warn::<()>(Err(error)).map(drop)
    }

    /// Removes the entry, and its file.
    pub async fn evict(&self) -> Result<()> {
        let evict = async {
            self.file().filter(|file| file.exists()).map(std::fs::remove_file).transpose()?;
            snapshot::delete(&self.env.engine, &entries::name(&self.key)).await
        };
        self.or_warn(evict.await.wrap_err("cannot remove the entry")).map(drop)
    }

    async fn remove_if_damaged(&self, error: Report) -> Report {
        if error::is::<Damaged>(&error) {
            // If another command is reading it, that one finds the damage too.
            drop(snapshot::delete(&self.env.engine, &entries::name(&self.key)).await);
        }
        error
    }

    /// Saves the cluster as the entry. `seen` is the steps' inputs, or why it cannot be cached.
    pub async fn save(
        &self,
        seen: std::result::Result<Vec<Inputs>, String>,
        save_snapshot: impl AsyncFn(&str, &str) -> Result<Manifest>,
    ) -> Result<()> {
        let Env { engine, executor, .. } = self.env;
        let key = self.key.as_str();
        if self.has_failed.get() {
            self.evict().await?;
        }
        let changed =
            |seen| (seen != self.inputs).then(|| "its inputs changed while it ran".into());
        if let Some(why) = seen.map_or_else(Some, changed) {
            executor.events.warn(format!("the setup is not cached: {why}"));
            return Ok(());
        }
        let save = async {
            if entries::find(engine, key).await?.is_none() {
                let saved = save_snapshot(&entries::name(key), key).await;
                match saved {
                    Ok(saved) => executor
                        .events
                        .notice(format!("Saved the setup in the cache, as {}.", saved.name)),
                    // Another command has won the race for it.
                    Err(_)
                        if !executor.interrupt.is_cancelled()
                            && entries::find(engine, key).await?.is_some() => {}
                    Err(error) => return Err(error),
                }
            }
            entries::trim(engine, key).await?;
            self.write_file().await
        };
        self.or_warn(save.await.wrap_err("cannot save the setup")).map(drop)
    }

    /// Trims the cache after a hit, and writes the entry to the directory if that lacks it.
    pub async fn complete(&self) -> Result<()> {
        let complete = async {
            entries::trim(&self.env.engine, &self.key).await?;
            if self.file().is_some_and(|file| file.exists()) {
                Ok(())
            } else {
                self.write_file().await
            }
        };
        self.or_warn(complete.await).map(drop)
    }

    fn file(&self) -> Option<PathBuf> {
        Some(entries::file(self.directory?, &self.key))
    }

    async fn write_file(&self) -> Result<()> {
        let Env { engine, executor, name, .. } = self.env;
        let Some((directory, file)) = self.directory.zip(self.file()) else { return Ok(()) };
        let write = async {
            std::fs::create_dir_all(directory)?;
            let entry = Snapshot::open(engine, &entries::name(&self.key)).await?.read_for(name);
            transfer::export(engine, &entry, &file, &executor.interrupt).await?;
            entries::trim_files(directory, &self.key)
        };
        write.await.wrap_err_with(|| format!("cannot write {}", file.display()))
    }

    /// Turns any error but an interrupt into a warning.
    fn or_warn<T>(&self, result: Result<T>) -> Result<Option<T>> {
        let executor = &self.env.executor;
        match result {
            Err(error) if !executor.interrupt.is_cancelled() => {
                executor.events.warn(format!("setup cache: {}", message(&error)));
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

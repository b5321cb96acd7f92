//! The directory that keeps downloads between builds. One build uses it at a time.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use crate::base::deadline;
use crate::base::error::{Hint, Result, WrapErr, eyre};
use crate::image::{Progress, Report, silent};

const SCRATCH: &str = "scratch";
const LOCK: &str = "build.lock";
const ID: &str = "id";

pub struct Cache {
    dir: PathBuf,
    /// Tells this cache's builds from those of others who share the engine.
    id: u32,
    _lock: File,
}

impl Cache {
    /// Waits until no other build is running.
    pub async fn lock(progress: &Progress) -> Result<Self> {
        let locked = match location() {
            Some(dir) => Self::lock_at(dir, progress).await,
            None => Err(eyre!("there is no home directory for a cache")),
        };
        locked.hint("XDG_CACHE_HOME names another place for the cache")
    }

    async fn lock_at(dir: PathBuf, progress: &Progress) -> Result<Self> {
        let unusable = || format!("cannot use the cache {}", dir.display());
        let lock = fs::create_dir_all(&dir).and_then(|()| File::create(dir.join(LOCK)));
        let lock = lock.wrap_err_with(unusable)?;
        deadline::within(deadline::secs(1800), "another image build", async {
            let mut announced = false;
            while let Err(error) = lock.try_lock() {
                if let TryLockError::Error(error) = error {
                    return Err(error).wrap_err_with(unusable);
                }
                if !std::mem::replace(&mut announced, true) {
                    progress(Report::Status("waiting for another image build".into()));
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Ok(())
        })
        .await?;
        let id = prepare(&dir).wrap_err_with(unusable)?;
        Ok(Self { dir, id, _lock: lock })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// Returns a temporary directory from which files can be renamed into the cache.
    pub fn scratch(&self) -> Result<TempDir> {
        Ok(tempfile::tempdir_in(self.path(SCRATCH))?)
    }

    /// Returns the build container's name. All builds share it, so each removes what a killed one
    /// left.
    pub fn container_name(&self) -> String {
        format!("kindrs-build-{:08x}", self.id)
    }

    /// Returns the path of the entry `name`. If it is missing, `make` creates it at a temporary
    /// path, and it enters the cache only once it is complete.
    pub async fn entry<F>(&self, name: &str, make: impl FnOnce(PathBuf) -> F) -> Result<PathBuf>
    where
        F: Future<Output = Result<()>>,
    {
        let path = self.path(name);
        if !path.exists() {
            let scratch = self.scratch()?;
            let draft = scratch.path().join(name);
            make(draft.clone()).await?;
            fs::rename(draft, &path).wrap_err_with(|| format!("cannot save {}", path.display()))?;
        }
        Ok(path)
    }
}

fn location() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let home = || std::env::home_dir().map(|home| home.join(".cache"));
    Some(named.filter(|dir| dir.is_absolute()).or_else(home)?.join("kindrs"))
}

fn contents(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name() != LOCK && entry.file_name() != ID).map(|e| e.path())
}

fn size(path: PathBuf) -> u64 {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => contents(&path).map(size).sum(),
        found => found.map_or(0, |file| file.len()),
    }
}

/// Returns the cache and the size of what it holds, unless it is empty.
pub fn downloads() -> Option<(PathBuf, u64)> {
    let dir = location()?;
    let bytes = contents(&dir).map(size).sum();
    (bytes > 0).then_some((dir, bytes))
}

/// Empties the cache, after waiting for any build that is running.
pub async fn clear_downloads() -> Result<()> {
    let cache = Cache::lock(&silent()).await?;
    for path in contents(&cache.dir) {
        let removed =
            if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        removed.wrap_err_with(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}

/// Empties the scratch directory and returns the cache's ID.
fn prepare(dir: &Path) -> io::Result<u32> {
    // What cannot be removed only takes space.
    fs::remove_dir_all(dir.join(SCRATCH)).ok();
    fs::create_dir_all(dir.join(SCRATCH))?;
    let file = dir.join(ID);
    if let Some(id) = fs::read_to_string(&file).ok().and_then(|text| text.parse().ok()) {
        return Ok(id);
    }
    let id: u32 = rand::random();
    fs::write(file, id.to_string()).map(|()| id)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn a_half_made_entry_is_made_again_and_a_whole_one_is_not() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::lock_at(dir.path().into(), &silent()).await.unwrap();
        let write = |text: &'static str, result: Result<()>| {
            cache.entry("file", move |path| async move {
                fs::write(path, text)?;
                result
            })
        };
        assert!(write("half", Err(eyre!("interrupted"))).await.is_err());
        write("whole", Ok(())).await.unwrap();
        let path = write("again", Ok(())).await.unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "whole");
    }

    #[tokio::test]
    async fn a_second_build_waits_for_the_first() {
        let dir = tempfile::tempdir().unwrap();
        let (sender, mut reports) = tokio::sync::mpsc::unbounded_channel();
        let progress: Progress = Arc::new(move |report| sender.send(report).unwrap());
        let first = Cache::lock_at(dir.path().into(), &progress).await.unwrap();
        let name = first.container_name();

        let mut second = std::pin::pin!(Cache::lock_at(dir.path().into(), &progress));
        tokio::select! {
            _ = &mut second => panic!("both builds hold the lock"),
            _ = reports.recv() => drop(first),
        }
        assert_eq!(second.await.unwrap().container_name(), name);
    }
}

//! The snapshots that are entries of the setup cache, and their files.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{Manifest, Snapshot, delete};
use crate::base::error::Result;
use crate::engine::Engine;

const PREFIX: &str = "setup-cache-";
const DIGITS: usize = 32;
/// The size limit for all entries on an engine, and for all in a directory.
pub const MAX_BYTES: u64 = 10 << 30;

pub fn name(key: &str) -> String {
    format!("{PREFIX}{key:.DIGITS$}")
}

pub fn file(directory: &Path, key: &str) -> PathBuf {
    directory.join(format!("{}.tar", name(key)))
}

pub async fn all(engine: &Engine) -> Result<Vec<Snapshot>> {
    let is_entry = |Snapshot { manifest, .. }: &Snapshot| {
        // One that was imported under another name is the user's own.
        manifest.setup.as_deref().is_some_and(|key| name(key) == manifest.name)
    };
    Ok(Snapshot::all(engine).await?.into_iter().flatten().filter(is_entry).collect())
}

pub async fn find(engine: &Engine, key: &str) -> Result<Option<Snapshot>> {
    Ok(all(engine).await?.into_iter().find(|entry| entry.manifest.setup.as_deref() == Some(key)))
}

/// Removes the oldest entries past the bound, except the one for `key`.
pub async fn trim(engine: &Engine, key: &str) -> Result<()> {
    let describe = |Snapshot { manifest, .. }| {
        let Manifest { created, name, .. } = &manifest;
        (*created, manifest.bytes(), name.clone())
    };
    for name in surplus(all(engine).await?.into_iter().map(describe).collect(), &name(key)) {
        // One that is being read goes next time.
        drop(delete(engine, &name).await);
    }
    Ok(())
}

/// Removes a directory's oldest entries past the limit, except the one for `key`. Other files stay.
pub fn trim_files(directory: &Path, key: &str) -> Result<()> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(directory)? {
        let entry = entry?;
        let is_key = |key: &str| key.len() == DIGITS && hex::decode(key).is_ok();
        let name = entry.file_name().display().to_string();
        if name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(".tar")).is_some_and(is_key)
        {
            let about = entry.metadata()?;
            files.push((about.modified()?.try_into()?, about.len(), entry.path()));
        }
    }
    Ok(surplus(files, &file(directory, key)).into_iter().try_for_each(std::fs::remove_file)?)
}

fn surplus<T: PartialEq>(mut entries: Vec<(Timestamp, u64, T)>, kept: &T) -> Vec<T> {
    entries.sort_by_key(|(made, _, entry)| std::cmp::Reverse((entry == kept, *made)));
    let mut total = 0;
    let is_over = |(_, bytes, entry): (_, u64, T)| {
        total += bytes;
        (total > MAX_BYTES && entry != *kept).then_some(entry)
    };
    entries.into_iter().filter_map(is_over).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_entries_past_the_bound_go_and_the_one_in_use_stays() {
        let entries = |sizes: [u64; 3]| {
            (0..)
                .zip(sizes)
                .map(|(age, size)| (Timestamp::from_second(9 - age).unwrap(), size << 30, age))
                .collect()
        };
        assert_eq!(surplus(entries([4, 3, 3]), &0), [0; 0]);
        assert_eq!(surplus(entries([4, 4, 3]), &0), [2]);
        assert_eq!(surplus(entries([4, 4, 3]), &2), [1]);
        assert_eq!(surplus(entries([11, 1, 1]), &0), [1, 2]);
    }

    #[test]
    fn only_entries_leave_a_directory() {
        let directory = tempfile::tempdir().unwrap();
        let old = "a".repeat(64);
        let new = "b".repeat(64);
        let paths = [
            file(directory.path(), &old),
            file(directory.path(), &new),
            directory.path().join("setup-cache-mine.tar"),
        ];
        for path in &paths {
            std::fs::File::create(path).unwrap().set_len(MAX_BYTES).unwrap();
        }
        trim_files(directory.path(), &new).unwrap();
        assert_eq!(paths.map(|path| path.exists()), [false, true, true]);
    }
}

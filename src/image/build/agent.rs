//! The copy of kindrs that runs inside clusters.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempPath;
use tokio::process::Command;

use super::container::Staged;
use super::{elf, tool};
use crate::base::error::{Hint, Result, eyre};

const VARIABLE: &str = "KINDRS_AGENT";
/// The static kindrs for Linux that a release for another system carries. Other builds have none.
static BUNDLED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));
static IS_KINDRS: AtomicBool = AtomicBool::new(false);

/// Says that this process is kindrs itself, and no program that uses the library.
pub fn offer_this_program() {
    IS_KINDRS.store(true, Ordering::Relaxed);
}

/// A kindrs for Linux.
pub struct Agent {
    /// Each file's name, and its place on this machine. A program that is not static comes with the loader
    /// and the libraries that it uses here, which may be newer than a node's.
    pub files: Vec<(String, PathBuf)>,
    _unpacked: Option<TempPath>,
}

impl Agent {
    pub async fn find(named: Option<&Path>, arch: &str) -> Result<Self> {
        let from_environment = std::env::var_os(VARIABLE).filter(|path| !path.is_empty());
        let named = named.or(from_environment.as_deref().map(Path::new));
        let unpacked = (named.is_none() && !BUNDLED.is_empty()).then(unpack_bundled).transpose()?;
        let program = match named.or(unpacked.as_deref()) {
            Some(path) => std::path::absolute(path)?,
            None if !IS_KINDRS.load(Ordering::Relaxed) => {
                tool::find("kindrs").ok_or_else(|| {
                    eyre!("nodes need a copy of the kindrs program, and PATH has none")
                        .hint(format!("install kindrs, or name it in {VARIABLE}"))
                })?
            }
            // Unlike its path, this still works after the program has been replaced on disk.
            None if cfg!(target_os = "linux") => format!("/proc/{}/exe", std::process::id()).into(),
            None => std::env::current_exe()?,
        };
        let name = named.map_or("this kindrs".into(), |path| path.display().to_string());
        elf::check(&program, &name, arch).hint(format!(
            "nodes need a copy of kindrs; name a static one for Linux on {arch} in {VARIABLE}"
        ))?;
        // ldd fails on a static or foreign program, which then gets the image's libraries.
        let listing = tool::run(Command::new("ldd").arg(&program)).await.unwrap_or_default();
        let files = libraries(&listing).into_iter().chain([("kindrs", program)]);
        Ok(Self {
            files: files.map(|(name, source)| (name.to_owned(), source)).collect(),
            _unpacked: unpacked,
        })
    }

    pub(super) fn staged(&self) -> Vec<Staged> {
        let stage = |(name, source): &(String, PathBuf)| Staged {
            name: format!("agent/{name}"),
            source: source.clone(),
        };
        self.files.iter().map(stage).collect()
    }
}

fn unpack_bundled() -> Result<TempPath> {
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    std::fs::write(&path, BUNDLED)?;
    Ok(path)
}

/// Reads ldd's output. The loader is the one entry that is asked for by its path.
fn libraries(listing: &str) -> Vec<(&str, PathBuf)> {
    let entries = listing.lines().filter_map(|line| {
        let (entry, _address) = line.trim().rsplit_once(" (")?;
        let (name, path) = entry.split_once(" => ").unwrap_or((entry, entry));
        let name = if name.starts_with('/') { "loader" } else { name };
        path.starts_with('/').then(|| (name, path.into()))
    });
    entries.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loader_is_told_from_the_libraries() {
        let listing = "\tlinux-vdso.so.1 (0x01)\n\
                       \tlibc.so.6 => /my libs/libc-2.41.so (0x02)\n\
                       \t/lib64/ld-linux-x86-64.so.2 => /usr/lib64/ld.so (0x03)\n";
        let expected =
            [("libc.so.6", "/my libs/libc-2.41.so".into()), ("loader", "/usr/lib64/ld.so".into())];
        assert_eq!(libraries(listing), expected);
        assert_eq!(libraries("\t/lib/ld.so.1 (0x01)\n"), [("loader", "/lib/ld.so.1".into())]);
        assert_eq!(libraries("\tstatically linked\n"), []);
    }
}

//! Files in a node, moved through the engine so that the node need not be running.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use futures::TryStreamExt;
use semver::Version;
use tar::{EntryType, Header};

use super::Node;
use crate::base::deadline;
use crate::base::error::{Hint, Result, WrapErr, bail, ensure, eyre};
use crate::render::FileSet;
use crate::render::paths::VERSION;

/// Files to write together, owned by root. Missing directories are made; others stay as they are.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Files {
    entries: Vec<(PathBuf, Content)>,
}

#[derive(Clone, Debug)]
enum Content {
    File { mode: u32, bytes: Vec<u8> },
    Symlink(PathBuf),
}

impl Files {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn file(mut self, path: impl Into<PathBuf>, mode: u32, bytes: impl Into<Vec<u8>>) -> Self {
        self.entries.push((path.into(), Content::File { mode, bytes: bytes.into() }));
        self
    }

    pub fn all(self, files: FileSet) -> Self {
        files.into_iter().fold(self, |files, (path, (mode, bytes))| files.file(path, mode, bytes))
    }

    pub fn symlink(mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        self.entries.push((path.into(), Content::Symlink(target.into())));
        self
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.entries.iter().map(|(path, _)| path.as_path())
    }

    pub fn filter(mut self, keep: impl Fn(&Path) -> bool) -> Self {
        self.entries.retain(|(path, _)| keep(path));
        self
    }

    /// Builds an archive without directory entries, which would reset modes and replace links to
    /// directories.
    pub fn to_tar(&self) -> Result<Vec<u8>> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut tar = tar::Builder::new(Vec::new());
        for (path, content) in &self.entries {
            let name = entry_name(path)?;
            let mut header = Header::new_gnu();
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(now);
            match content {
                Content::File { mode, bytes } => {
                    header.set_entry_type(EntryType::Regular);
                    header.set_mode(*mode);
                    header.set_size(bytes.len() as u64);
                    tar.append_data(&mut header, name, bytes.as_slice())?;
                }
                Content::Symlink(target) => {
                    header.set_entry_type(EntryType::Symlink);
                    header.set_mode(0o777);
                    header.set_size(0);
                    tar.append_link(&mut header, name, target)?;
                }
            }
        }
        Ok(tar.into_inner()?)
    }
}

fn entry_name(path: &Path) -> Result<&Path> {
    let shown = path.display();
    let name = path.strip_prefix("/").map_err(|_| eyre!("{shown} is not an absolute path"))?;
    ensure!(!name.components().any(|part| part == Component::ParentDir), "{shown} contains `..`");
    // The engine would report success after writing underneath the mount.
    let hidden = ["tmp", "run", "var/run"].iter().any(|mount| name.starts_with(mount));
    ensure!(!hidden, "{shown} is on a tmpfs, which the engine cannot write to");
    Ok(name)
}

impl Node {
    pub async fn write(&self, files: &Files) -> Result<()> {
        let write = async {
            let tar = futures::stream::iter([Ok(files.to_tar()?.into())]);
            self.engine.upload(&self.id, "/", tar).await
        };
        write.await.wrap_err_with(|| format!("cannot write files to {}", self.name))
    }

    /// Returns a file's content, or `None` if it does not exist. Follows symbolic links.
    pub async fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.fetch(path).await.wrap_err_with(|| format!("cannot read {path} on {}", self.name))
    }

    /// Reads a file as text, or returns `None` if it does not exist.
    pub async fn read_text(&self, path: &str) -> Result<Option<String>> {
        let text = self.read(path).await?.map(String::from_utf8).transpose();
        text.wrap_err_with(|| format!("{path} on {} is not text", self.name))
    }

    /// Reads a text file that every node image has.
    pub async fn read_from_image(&self, path: &str) -> Result<String> {
        self.read_text(path).await?.ok_or_else(|| {
            eyre!("the image has no {path}, so it is not a node image")
                .hint("use a kindest/node image, or one from `kindrs build node-image`")
        })
    }

    /// Returns the Kubernetes version of the node's image.
    pub async fn version(&self) -> Result<Version> {
        let text = self.read_from_image(VERSION).await?;
        Version::parse(text.trim().trim_start_matches('v'))
            .wrap_err_with(|| format!("{VERSION} holds {:?}, which is no version", text.trim()))
    }

    /// Returns the regular files in a small directory and below it, by their last name. A missing
    /// directory has none.
    pub async fn read_directory(&self, path: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        let read = async {
            let mut files = BTreeMap::new();
            // The dot has the engine follow a link to the directory.
            let Some(tar) = self.engine.download(&self.id, &format!("{path}/.")).await? else {
                return Ok(files);
            };
            let tar = tar.map_ok(Vec::from).try_concat().await?;
            for entry in tar::Archive::new(tar.as_slice()).entries()? {
                let mut entry = entry?;
                let mut bytes = Vec::new();
                let name = entry.path()?.file_name().map(|name| name.display().to_string());
                if let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) {
                    entry.read_to_end(&mut bytes)?;
                    files.insert(name, bytes);
                }
            }
            Result::<_>::Ok(files)
        };
        read.await.wrap_err_with(|| format!("cannot read {path} on {}", self.name))
    }

    async fn fetch(&self, path: &str) -> Result<Option<Vec<u8>>> {
        if let Some(runner) = self.single_runner() {
            let args = ["cat", "--", path].map(String::from);
            let read = deadline::within(
                deadline::secs(60),
                "it",
                runner.run(&self.engine, &self.id, &args),
            )
            .await?;
            let complaint = String::from_utf8_lossy(&read.stderr);
            ensure!(read.code == 0 || complaint.contains("No such file"), "{}", complaint.trim());
            return Ok((read.code == 0).then_some(read.stdout));
        }
        let mut path = path.to_owned();
        // The engine resolves a whole chain of links at once.
        for _ in 0..2 {
            let Some(tar) = self.engine.download(&self.id, &path).await? else { return Ok(None) };
            let tar = tar.map_ok(Vec::from).try_concat().await?;
            match first_entry(&tar)? {
                (EntryType::Regular, bytes) => return Ok(Some(bytes)),
                (EntryType::Symlink, _) => path = self.engine.link_target(&self.id, &path).await?,
                _ => break,
            }
        }
        bail!("it is not a regular file")
    }
}

fn first_entry(tar: &[u8]) -> Result<(EntryType, Vec<u8>)> {
    let mut tar = tar::Archive::new(tar);
    let mut entry = tar.entries()?.next().ok_or_else(|| eyre!("the engine sent nothing"))??;
    let mut bytes = Vec::new();
    entry.read_to_end(&mut bytes)?;
    Ok((entry.header().entry_type(), bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_archive_names_no_directory() {
        let long = format!("/etc/{}/key", "d".repeat(150));
        let tar = Files::new().file(&long, 0o600, "x").symlink("/lib/a", "/b").to_tar().unwrap();
        let mut tar = tar::Archive::new(tar.as_slice());
        let entries = tar.entries().unwrap().map(Result::unwrap);
        let entries = entries.map(|e| (e.path().unwrap().into_owned(), e.header().mode().unwrap()));
        assert_eq!(
            entries.collect::<Vec<_>>(),
            [(long[1..].into(), 0o600), ("lib/a".into(), 0o777)]
        );
    }

    #[test]
    fn paths_that_would_land_elsewhere_are_refused() {
        for path in ["etc/a", "/etc/../a", "/tmp/a", "/run/a"] {
            assert!(Files::new().file(path, 0o644, "").to_tar().is_err(), "{path}");
        }
    }
}

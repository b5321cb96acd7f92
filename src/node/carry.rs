//! Copying trees of files from one container to another, with their owners and modes.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};

use tokio_util::io::{ReaderStream, StreamReader};

use super::Node;
use crate::error::{Result, WrapErr};

impl Node {
    /// Copies what is at or below `roots` and passes `keep`. Neither node need be running.
    pub async fn carry_to(
        &self,
        other: &Node,
        roots: &[&str],
        keep: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        other.unpack(self.pack(roots, keep).await?).await
    }

    /// The same files, as a tar archive of paths below `/`.
    pub async fn pack(&self, roots: &[&str], keep: impl Fn(&Path) -> bool) -> Result<File> {
        let pack = async {
            let mut out = tar::Builder::new(tempfile::tempfile()?);
            for root in roots {
                if let Some(tree) = self.tree(root).await? {
                    copy_entries(tree, root, &keep, &mut out)?;
                }
            }
            finish(out)
        };
        pack.await.wrap_err_with(|| format!("cannot copy the files of {}", self.name))
    }

    pub async fn unpack(&self, tar: File) -> Result<()> {
        let tar = ReaderStream::with_capacity(tokio::fs::File::from_std(tar), 64 << 10);
        let unpacked = self.engine.upload(&self.id, "/", tar).await;
        unpacked.wrap_err_with(|| format!("cannot copy files to {}", self.name))
    }

    /// Everything at or below `roots`.
    pub async fn paths(&self, roots: &[&str]) -> Result<BTreeSet<PathBuf>> {
        let mut paths = BTreeSet::new();
        for root in roots {
            let Some(mut tree) = self.tree(root).await? else { continue };
            for entry in tree.entries_with_seek()? {
                paths.insert(absolute(root, &entry?.path()?));
            }
        }
        Ok(paths)
    }

    /// The file has no name, so the keys in it go when this process does.
    async fn tree(&self, root: &str) -> Result<Option<tar::Archive<File>>> {
        let Some(tar) = self.engine.download(&self.id, root).await? else { return Ok(None) };
        let mut file = tokio::fs::File::from_std(tempfile::tempfile()?);
        tokio::io::copy_buf(&mut StreamReader::new(tar), &mut file).await?;
        let mut file = file.into_std().await;
        file.rewind()?;
        Ok(Some(tar::Archive::new(file)))
    }
}

/// The part of a packed archive that passes `keep`.
pub fn filter_packed(tar: File, keep: impl Fn(&Path) -> bool) -> Result<File> {
    let mut out = tar::Builder::new(tempfile::tempfile()?);
    copy_entries(tar::Archive::new(tar), "/", keep, &mut out)?;
    finish(out)
}

fn copy_entries(
    mut tree: tar::Archive<File>,
    root: &str,
    keep: impl Fn(&Path) -> bool,
    out: &mut tar::Builder<File>,
) -> Result<()> {
    for entry in tree.entries()? {
        let mut entry = entry?;
        let path = absolute(root, &entry.path()?);
        if !keep(&path) {
            continue;
        }
        let (mut header, name) = (entry.header().clone(), path.strip_prefix("/")?);
        match entry.link_name()?.map(|target| target.into_owned()) {
            Some(target) if header.entry_type().is_hard_link() => {
                out.append_link(&mut header, name, absolute(root, &target).strip_prefix("/")?)?;
            }
            Some(target) => out.append_link(&mut header, name, target)?,
            None => out.append_data(&mut header, name, &mut entry)?,
        }
    }
    Ok(())
}

fn finish(out: tar::Builder<File>) -> Result<File> {
    let mut file = out.into_inner()?;
    file.rewind()?;
    Ok(file)
}

/// The engine names entries from the last part of the path that was asked for.
fn absolute(root: &str, entry: &Path) -> PathBuf {
    Path::new(root).with_file_name(entry).components().collect()
}

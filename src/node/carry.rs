//! Copying trees of files from one container to another, with their owners and modes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use digest_io::IoWrapper;
use sha2::{Digest, Sha256};
use tokio_util::io::{ReaderStream, StreamReader};

use super::{Files, Node};
use crate::base::error::{Result, WrapErr};
use crate::render::paths::STATE;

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

    /// Packs what is at or below `roots` and passes `keep`, as a tar archive of paths below `/`.
    pub async fn pack(&self, roots: &[&str], keep: impl Fn(&Path) -> bool) -> Result<File> {
        let mut out = tar::Builder::new(tempfile::tempfile()?);
        self.append(roots, keep, &mut out).await?;
        finish(out)
    }

    /// Packs what another container needs to become this node, apart from volumes: its state, and
    /// whatever else differs from its image. `skipped` lists the paths to leave out, and must
    /// include its mounts.
    pub async fn pack_own<'a>(
        &self,
        skipped: impl IntoIterator<Item = &'a String>,
        keep: impl Fn(&Path) -> bool,
    ) -> Result<File> {
        let skipped = Vec::from_iter(skipped);
        let keep = |path: &Path| keep(path) && !skipped.iter().any(|it| path.starts_with(it));
        let mut out = tar::Builder::new(tempfile::tempfile()?);
        let changes = self.changes(skipped.iter().copied());
        let (changes, ()) = tokio::try_join!(changes, self.append(&STATE, &keep, &mut out))?;
        let is_state = |path: &Path| STATE.iter().any(|root| path.starts_with(root));
        let roots = changes.roots.iter().map(String::as_str);
        let roots: Vec<_> = roots.filter(|root| !is_state(Path::new(root))).collect();
        let is_due = |path: &Path| changes.written.contains(path) && !is_state(path) && keep(path);
        self.append(&roots, is_due, &mut out).await?;
        if !changes.removed.is_empty() {
            let tar = removal(&changes.removed).to_tar()?;
            copy_entries(tar::Archive::new(tar.as_slice()), "/", |_| true, &mut out)?;
        }
        finish(out)
    }

    async fn append(
        &self,
        roots: &[&str],
        keep: impl Fn(&Path) -> bool,
        out: &mut tar::Builder<File>,
    ) -> Result<()> {
        let append = async {
            for root in roots {
                if let Some(tree) = self.tree(root).await? {
                    copy_entries(tree, root, &keep, out)?;
                }
            }
            Result::<()>::Ok(())
        };
        append.await.wrap_err_with(|| format!("cannot copy the files of {}", self.name))
    }

    pub async fn unpack(&self, tar: File) -> Result<()> {
        let tar = ReaderStream::with_capacity(tokio::fs::File::from_std(tar), 64 << 10);
        let unpacked = self.engine.upload_over(&self.id, "/", tar).await;
        unpacked.wrap_err_with(|| format!("cannot copy files to {}", self.name))
    }

    /// Returns everything at or below `roots`.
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

    /// Returns a digest of the type and the content or link target of each path at or below
    /// `roots`.
    pub async fn digests(&self, roots: &[&str]) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
        let mut digests = BTreeMap::new();
        for root in roots {
            let Some(mut tree) = self.tree(root).await? else { continue };
            for entry in tree.entries()? {
                let mut entry = entry?;
                let mut hash = IoWrapper(Sha256::new());
                hash.0.update([entry.header().entry_type().as_byte()]);
                hash.0.update(entry.link_name_bytes().unwrap_or_default());
                std::io::copy(&mut entry, &mut hash)?;
                digests.insert(absolute(root, &entry.path()?), hash.0.finalize().to_vec());
            }
        }
        Ok(digests)
    }

    /// Downloads a tree into an unnamed file, so that no keys outlive this process.
    async fn tree(&self, root: &str) -> Result<Option<tar::Archive<File>>> {
        let Some(tar) = self.engine.download(&self.id, root).await? else { return Ok(None) };
        let mut file = tokio::fs::File::from_std(tempfile::tempfile()?);
        tokio::io::copy_buf(&mut StreamReader::new(tar), &mut file).await?;
        let mut file = file.into_std().await;
        file.rewind()?;
        Ok(Some(tar::Archive::new(file)))
    }
}

/// Returns a unit that removes these paths at the first start, as the engine cannot remove a file.
fn removal(paths: &BTreeSet<PathBuf>) -> Files {
    let unit = "/etc/systemd/system/kindrs-removals.service";
    let list: String = paths.iter().map(|path| format!("{}\0", path.display())).collect();
    Files::new()
        .file("/etc/kindrs/removals", 0o644, list)
        .file("/etc/kindrs/remove-files", 0o644, include_str!("../../templates/node/remove-files"))
        .file(unit, 0o644, include_str!("../../templates/node/kindrs-removals.service"))
        .symlink("/etc/systemd/system/multi-user.target.wants/kindrs-removals.service", unit)
}

/// Returns the part of a packed archive that passes `keep`.
pub fn filter_packed(tar: File, keep: impl Fn(&Path) -> bool) -> Result<File> {
    let mut out = tar::Builder::new(tempfile::tempfile()?);
    copy_entries(tar::Archive::new(tar), "/", keep, &mut out)?;
    finish(out)
}

fn copy_entries(
    mut tree: tar::Archive<impl Read>,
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
        let mut header = entry.header().clone();
        let name = path.strip_prefix("/")?;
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

/// Returns an entry's absolute path. The engine's names begin with the last part of `root`.
fn absolute(root: &str, entry: &Path) -> PathBuf {
    Path::new(root).with_file_name(entry).components().collect()
}

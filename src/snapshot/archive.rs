//! A tar archive whose last entry has the checksums of all the others, as `sha256sum` prints them.

use std::collections::BTreeMap;
use std::io::SeekFrom;
use std::ops::Range;
use std::path::Path;

use futures::TryStreamExt;
use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, Take};
use tokio_util::io::ReaderStream;

use super::manifest::Checksum;
use crate::base::error::{Result, ensure, eyre};

const SUMS: &str = "SHA256SUMS";
const BLOCK: u64 = 512;
const MAX_ENTRIES: usize = 1024;
const MAX_TEXT: u64 = 1 << 20;

pub(super) struct Archive<'a> {
    path: &'a Path,
    entries: BTreeMap<String, Range<u64>>,
}

impl<'a> Archive<'a> {
    /// Starts an archive in the empty file at `path`.
    pub fn empty(path: &'a Path) -> Self {
        Self { path, entries: BTreeMap::new() }
    }

    /// Reads the headers only.
    pub fn open(path: &'a Path) -> Result<Self> {
        let mut tar = tar::Archive::new(std::fs::File::open(path)?);
        let mut entries = BTreeMap::new();
        for (count, entry) in tar.entries_with_seek()?.raw(true).enumerate() {
            ensure!(
                count < MAX_ENTRIES,
                "it is over the limit of {MAX_ENTRIES} entries for a snapshot"
            );
            // The library's own message would quote the file's bytes.
            let entry = entry.map_err(|_| eyre!("it is damaged, or is no snapshot"))?;
            let name = entry.path_bytes();
            let start = entry.raw_file_position();
            let range = start..start.saturating_add(entry.size());
            entries.insert(String::from_utf8_lossy(&name).into_owned(), range);
        }
        Ok(Self { path, entries })
    }

    /// Adds an entry. The header is written last, so the size need not be known.
    pub async fn append(
        &mut self,
        name: &str,
        write: impl AsyncFnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        let mut file = File::options().write(true).open(self.path).await?;
        let start = file.metadata().await?.len() + BLOCK;
        file.seek(SeekFrom::Start(start)).await?;
        write(&mut file).await?;
        file.flush().await?;
        let end = file.stream_position().await?;
        let mut header = tar::Header::new_gnu();
        header.set_path(name)?;
        header.set_mode(0o600);
        header.set_size(end - start);
        header.set_cksum();
        file.seek(SeekFrom::Start(start - BLOCK)).await?;
        file.write_all(header.as_bytes()).await?;
        file.flush().await?;
        file.set_len(end.next_multiple_of(BLOCK)).await?;
        self.entries.insert(name.to_owned(), start..end);
        Ok(())
    }

    pub async fn append_text(&mut self, name: &str, text: String) -> Result<()> {
        self.append(name, async |file| Ok(file.write_all(text.as_bytes()).await?)).await
    }

    /// Ends the archive, and returns its entries' checksums.
    pub async fn seal(mut self) -> Result<BTreeMap<String, Checksum>> {
        let checksums = self.checksums().await?;
        self.append_text(SUMS, listing(&checksums)).await?;
        let file = File::options().write(true).open(self.path).await?;
        file.set_len(file.metadata().await?.len() + 2 * BLOCK).await?;
        file.sync_all().await?;
        Ok(checksums)
    }

    pub async fn verify(&self) -> Result<BTreeMap<String, Checksum>> {
        ensure!(self.entries.contains_key(SUMS), "it is damaged: its end is missing");
        let checksums = self.checksums().await?;
        let intact = self.text(SUMS).await? == listing(&checksums).as_bytes();
        ensure!(intact, "it is damaged: its content does not match its checksums");
        Ok(checksums)
    }

    async fn checksums(&self) -> Result<BTreeMap<String, Checksum>> {
        let mut checksums = BTreeMap::new();
        for name in self.entries.keys().filter(|name| *name != SUMS) {
            let mut hash = Sha256::new();
            let mut bytes = 0;
            let mut chunks = self.stream(name).await?;
            while let Some(chunk) = chunks.try_next().await? {
                bytes += chunk.len() as u64;
                hash.update(chunk);
            }
            checksums
                .insert(name.clone(), Checksum { bytes, sha256: hex::encode(hash.finalize()) });
        }
        Ok(checksums)
    }

    async fn reader(&self, name: &str) -> Result<Take<File>> {
        let range = self.entries.get(name).ok_or_else(|| eyre!("it has no {name}"))?;
        let mut file = File::open(self.path).await?;
        file.seek(SeekFrom::Start(range.start)).await?;
        Ok(file.take(range.end - range.start))
    }

    pub async fn stream(&self, name: &str) -> Result<ReaderStream<Take<File>>> {
        Ok(ReaderStream::with_capacity(self.reader(name).await?, 1 << 20))
    }

    pub async fn text(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader(name).await?.take(MAX_TEXT + 1).read_to_end(&mut bytes).await?;
        ensure!(bytes.len() as u64 <= MAX_TEXT, "its {name} is over the limit of 1 MiB");
        Ok(bytes)
    }
}

fn listing(checksums: &BTreeMap<String, Checksum>) -> String {
    checksums.iter().map(|(name, checksum)| format!("{}  {name}\n", checksum.sha256)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_cut_or_changed_byte_gives_other_content() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut archive = Archive::empty(file.path());
        for (name, size) in [("a", 700), ("empty", 0), ("b", 512)] {
            archive.append_text(name, "x".repeat(size)).await.unwrap();
        }
        let written = archive.seal().await.unwrap();
        let whole = std::fs::read(file.path()).unwrap();
        let read = async |bytes: &[u8]| {
            std::fs::write(file.path(), bytes).unwrap();
            Archive::open(file.path()).ok()?.verify().await.ok()
        };
        assert_eq!(read(&whole).await.as_ref(), Some(&written));
        let mut refused = 0;
        for at in (0..whole.len()).step_by(13) {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            for found in [read(&changed).await, read(&whole[..at]).await] {
                // Padding carries nothing.
                assert!(found.as_ref().is_none_or(|found| *found == written), "{at}");
                refused += usize::from(found.is_none());
            }
        }
        assert!(refused > whole.len() / 13);
    }
}

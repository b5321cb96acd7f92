//! A tar file on disk, read in any order. Its table of contents comes last, so a stream will not do.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;

use crate::base::error::{Hint, Result, WrapErr, ensure, eyre};
use crate::engine::ByteStream;

pub(super) const GZIP: &[u8] = &[0x1f, 0x8b];
pub(super) const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
pub(super) const CHUNK: u64 = 512 << 10;
/// The size limit for a manifest or config, which is read into memory.
const LARGEST_DOCUMENT: u64 = 16 << 20;

#[derive(Clone)]
pub(super) struct Archive {
    file: Arc<File>,
    entries: Arc<HashMap<PathBuf, Extent>>,
}

/// The place of a file's content in the archive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Extent {
    offset: u64,
    pub size: u64,
}

impl Archive {
    /// Reads a plain file in place. A pipe or a gzipped file is copied to a temporary file.
    pub async fn open(path: PathBuf) -> Result<Self> {
        spawn_blocking(move || {
            let mut input = BufReader::with_capacity(CHUNK as usize, File::open(path)?);
            let gzipped = input.fill_buf()?.starts_with(GZIP);
            if !gzipped && input.get_ref().metadata()?.is_file() {
                return Self::index(input.into_inner());
            }
            let mut copy = temporary_file()?;
            if gzipped {
                io::copy(&mut flate2::bufread::MultiGzDecoder::new(input), &mut copy)?;
            } else {
                io::copy(&mut input, &mut copy)?;
            }
            Self::index(copy)
        })
        .await?
    }

    pub async fn receive(mut stream: ByteStream) -> Result<Self> {
        let file = tokio::fs::File::from_std(temporary_file()?);
        let mut copy = tokio::io::BufWriter::with_capacity(2 * CHUNK as usize, file);
        while let Some(chunk) = stream.try_next().await? {
            on_temporary_file(copy.write_all(&chunk).await)?;
        }
        on_temporary_file(copy.flush().await)?;
        let file = copy.into_inner().into_std().await;
        spawn_blocking(|| Self::index(file)).await?
    }

    pub fn index(mut file: File) -> Result<Self> {
        file.rewind()?;
        let entries = list(&file)
            // The tar crate's message quotes raw bytes.
            .map_err(|_| eyre!("it is not a tar archive, or it is damaged"))
            .hint("make one with `docker save`; of compressed archives, only gzip is read")?;
        let length = file.metadata()?.len();
        let whole = entries.values().all(|entry| entry.offset.saturating_add(entry.size) <= length);
        ensure!(whole, "the archive is cut short");
        Ok(Self { file: Arc::new(file), entries: Arc::new(entries) })
    }

    /// Takes a file that holds layers one after the other, each named with the offset of its end, and adds the
    /// documents and an index of `manifests`.
    pub fn of_parts(
        mut file: File,
        mut ends: Vec<(String, u64)>,
        documents: Vec<(String, Bytes)>,
        manifests: &[Value],
    ) -> Result<Self> {
        let index = ("index.json".into(), json!({"manifests": manifests}).to_string().into());
        for (path, bytes) in documents.into_iter().chain([index]) {
            on_temporary_file(file.write_all(&bytes))?;
            ends.push((path, file.stream_position()?));
        }
        let entries = ends.into_iter().scan(0, |start, (path, end)| {
            let offset = std::mem::replace(start, end);
            Some((path.into(), Extent { offset, size: end - offset }))
        });
        Ok(Self { file: Arc::new(file), entries: Arc::new(entries.collect()) })
    }

    pub fn find(&self, path: &str) -> Option<Extent> {
        self.entries.get(&clean(Path::new(path))).copied()
    }

    pub fn read(&self, extent: Extent) -> Result<Bytes> {
        ensure!(
            extent.size <= LARGEST_DOCUMENT,
            "a manifest or config is over the limit of 16 MiB"
        );
        Ok(self.read_at(extent.offset, extent.size)?)
    }

    pub fn starts_with(&self, extent: Extent, magic: &[u8]) -> Result<bool> {
        Ok(self.read_at(extent.offset, extent.size.min(magic.len() as u64))? == magic)
    }

    pub fn digest(&self, extent: Extent) -> Result<String> {
        let mut hash = Sha256::new();
        for (offset, size) in chunks(extent) {
            hash.update(self.read_at(offset, size)?);
        }
        Ok(format!("sha256:{}", hex::encode(hash.finalize())))
    }

    pub fn stream(&self, extent: Extent) -> ByteStream {
        let archive = self.clone();
        let read = move |(offset, size)| {
            let archive = archive.clone();
            async move { spawn_blocking(move || archive.read_at(offset, size)).await? }
        };
        futures::stream::iter(chunks(extent)).then(read).boxed()
    }

    fn read_at(&self, offset: u64, size: u64) -> io::Result<Bytes> {
        let mut bytes = vec![0; size as usize];
        crate::base::os::read_exact_at(&self.file, &mut bytes, offset)?;
        Ok(bytes.into())
    }
}

pub(super) fn digest_of(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn chunks(Extent { offset, size }: Extent) -> impl Iterator<Item = (u64, u64)> {
    (0..size).step_by(CHUNK as usize).map(move |at| (offset + at, CHUNK.min(size - at)))
}

fn list(file: &File) -> io::Result<HashMap<PathBuf, Extent>> {
    let mut files = HashMap::new();
    let mut links = Vec::new();
    for entry in tar::Archive::new(file).entries_with_seek()? {
        let entry = entry?;
        let path = clean(&entry.path()?);
        let kind = entry.header().entry_type();
        match entry.link_name()? {
            // Docker stores a layer that occurs twice as a link.
            Some(target) if kind.is_symlink() => {
                links.push((clean(&path.join("..").join(target)), path))
            }
            Some(target) if kind.is_hard_link() => links.push((clean(&target), path)),
            _ if kind.is_file() => {
                files
                    .insert(path, Extent { offset: entry.raw_file_position(), size: entry.size() });
            }
            _ => {}
        }
    }
    for (target, path) in links {
        files.extend(files.get(&target).map(|&extent| (path, extent)));
    }
    Ok(files)
}

fn clean(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut clean, part| {
        match part {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => drop(clean.pop()),
            _ => {}
        }
        clean
    })
}

pub(super) fn temporary_file() -> Result<File> {
    on_temporary_file(tempfile::tempfile())
}

fn on_temporary_file<T>(result: io::Result<T>) -> Result<T> {
    result
        .wrap_err_with(|| format!("cannot keep the images in {}", std::env::temp_dir().display()))
        .hint("set TMPDIR to a directory with room for them")
}

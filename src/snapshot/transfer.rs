//! A snapshot as one file, with the images that it needs.

use std::io;
use std::path::Path;

use async_compression::Level;
use async_compression::tokio::bufread::ZstdDecoder;
use async_compression::tokio::write::ZstdEncoder;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio_util::io::{ReaderStream, StreamReader};
use tokio_util::sync::CancellationToken;

use super::archive::Archive;
use super::manifest::{COMPRESSED_FORMAT, FORMAT, PINS};
use super::unfinished::UnfinishedFile;
use super::{Draft, Manifest, Snapshot, ensure_absent};
use crate::base::error::{Result, WrapErr, ensure, unless_interrupted};
use crate::engine::Engine;
use crate::image;

const MANIFEST: &str = "manifest.json";
const IMAGES: &str = "images.tar";
const DAMAGED: &str = "it is damaged";
/// zstd's fastest ordinary level, as most of the bytes are programs, on which higher ones gain little.
const LEVEL: Level = Level::Precise(1);

async fn append_compressed(
    archive: &mut Archive<'_>,
    name: &str,
    write: impl AsyncFnOnce(&mut ZstdEncoder<&mut File>) -> Result<()>,
) -> Result<()> {
    let compress = async |file: &mut File| {
        let mut encoder = ZstdEncoder::with_quality(file, LEVEL);
        write(&mut encoder).await?;
        Ok(encoder.shutdown().await?)
    };
    archive.append(&format!("{name}.zst"), compress).await
}

async fn content(
    archive: &Archive<'_>,
    format: u32,
    name: &str,
) -> Result<BoxStream<'static, io::Result<Bytes>>> {
    if format != COMPRESSED_FORMAT {
        return Ok(archive.stream(name).await?.boxed());
    }
    let compressed = StreamReader::new(archive.stream(&format!("{name}.zst")).await?);
    Ok(ReaderStream::with_capacity(ZstdDecoder::new(compressed), 1 << 20).boxed())
}

/// Returns whether an export must include the images. A setup cache entry is only used on an engine
/// that has its images or another build of ours, and its links do not fit another build.
async fn needs_images(engine: &Engine, manifest: &Manifest) -> Result<bool> {
    let mut has_ours = false;
    for pin in manifest.pins() {
        has_ours |=
            engine.inspect_image(&pin).await?.is_some_and(|own| image::is_ours(&own.labels));
    }
    Ok(has_ours || manifest.setup.is_none())
}

/// Writes a snapshot to a file, which appears only when it is complete.
pub async fn export(
    engine: &Engine,
    snapshot: &Snapshot,
    path: &Path,
    interrupt: &CancellationToken,
) -> Result<()> {
    ensure!(!path.exists() || path.is_file(), "{} is not a regular file", path.display());
    let directory = std::path::absolute(path)?.with_file_name("");
    let file = UnfinishedFile::create_in(&directory)?;
    let manifest = &snapshot.manifest;
    let storage = snapshot.open_volume(engine, &[]).await?;
    let write = async {
        let found = storage.checksums(manifest.files.keys().cloned().collect()).await?;
        manifest.check(&found).wrap_err(DAMAGED)?;
        let mut archive = Archive::empty(file.path());
        let described = Manifest { format: COMPRESSED_FORMAT, ..manifest.clone() };
        archive.append_text(MANIFEST, serde_json::to_string_pretty(&described)?).await?;
        for name in manifest.files.keys() {
            append_compressed(&mut archive, name, async |sink| storage.get(name, sink).await)
                .await?;
        }
        if needs_images(engine, manifest).await? {
            let mut images = StreamReader::new(engine.save(&manifest.pins()).await?);
            let copy = async |sink: &mut ZstdEncoder<&mut File>| {
                Ok(tokio::io::copy_buf(&mut images, sink).await.map(drop)?)
            };
            append_compressed(&mut archive, IMAGES, copy).await?;
        }
        archive.seal().await.map(drop)
    };
    let written = unless_interrupted(interrupt, write).await;
    storage.close(written).await?;
    Ok(file.finish(path)?)
}

/// Imports a snapshot. Nothing reaches the engine until the whole file has been checked.
pub async fn import(
    engine: &Engine,
    path: &Path,
    name: Option<&str>,
    interrupt: &CancellationToken,
) -> Result<Manifest> {
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    let archive = Archive::open(path)?;
    let prepare = async {
        let found = archive.verify().await?;
        let mut manifest = Manifest::parse(&archive.text(MANIFEST).await?)?;
        if manifest.format == FORMAT {
            manifest.check(&found).wrap_err(DAMAGED)?;
        }
        let arch = &manifest.arch;
        let own = &engine.facts().arch;
        ensure!(arch == own, "it was made on {arch}, and this engine runs on {own}");
        manifest.name = name.map_or(manifest.name, str::to_owned);
        ensure_absent(engine, &manifest.name).await?;
        Ok(manifest)
    };
    let mut manifest = unless_interrupted(interrupt, prepare).await?;
    let format = std::mem::replace(&mut manifest.format, FORMAT);
    let load = async {
        for pin in manifest.pins() {
            if engine.inspect_image(&pin).await?.is_some() {
                continue;
            }
            let id = format!("sha256:{}", pin.trim_start_matches(PINS));
            let images = engine.list_images().await?;
            let own = images.iter().find(|image| image.id.starts_with(&id));
            match own.filter(|_| manifest.setup.is_some()) {
                Some(own) => engine.tag_image(&own.id, &pin).await?,
                None => {
                    let images = content(&archive, format, IMAGES).await;
                    let lacking = || format!("this engine lacks its node image, {id}");
                    engine.load(images.wrap_err_with(lacking)?).await?;
                }
            }
        }
        Ok(())
    };
    let draft = Draft::importing(engine, &manifest, unless_interrupted(interrupt, load)).await?;
    let copy = async {
        for name in manifest.files.keys() {
            draft.storage.put(name, content(&archive, format, name).await?).await?;
        }
        let found = draft.storage.checksums(manifest.files.keys().cloned().collect()).await?;
        manifest.check(&found).wrap_err(DAMAGED)
    };
    let copied = unless_interrupted(interrupt, copy).await;
    draft.end(copied.map(|()| manifest)).await
}

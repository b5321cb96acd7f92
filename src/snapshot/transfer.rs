//! A snapshot as one file, with the images that it needs.

use std::path::Path;

use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

use super::archive::Archive;
use super::{Draft, Manifest, Snapshot, ensure_absent};
use crate::engine::Engine;
use crate::error::{Result, WrapErr, ensure, unless_interrupted};

const MANIFEST: &str = "manifest.json";
const IMAGES: &str = "images.tar";
const DAMAGED: &str = "it is damaged";

/// The file appears only when it is whole.
pub async fn export(
    engine: &Engine,
    snapshot: &Snapshot,
    path: &Path,
    interrupt: &CancellationToken,
) -> Result<()> {
    ensure!(!path.exists() || path.is_file(), "{} is not a regular file", path.display());
    let directory = std::path::absolute(path)?.with_file_name("");
    // Temporary files start as 0600.
    let file = tempfile::Builder::new().prefix(".kindrs-").tempfile_in(directory)?;
    let (manifest, storage) = (&snapshot.manifest, snapshot.open_volume(engine, &[]).await?);
    let write = async {
        let mut archive = Archive::empty(file.path());
        archive.append_text(MANIFEST, serde_json::to_string_pretty(manifest)?).await?;
        for name in manifest.files.keys() {
            archive.append(name, async |file| storage.get(name, file).await).await?;
        }
        let mut images = StreamReader::new(engine.save(&manifest.pins()).await?);
        archive
            .append(IMAGES, async |file| {
                Ok(tokio::io::copy_buf(&mut images, file).await.map(drop)?)
            })
            .await?;
        manifest.check(&archive.seal().await?).wrap_err(DAMAGED)
    };
    let written = unless_interrupted(interrupt, write).await;
    storage.close(written).await?;
    Ok(file.persist(path).map(drop).map_err(|failure| failure.error)?)
}

/// Nothing reaches the engine until the whole file has been checked.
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
        manifest.check(&found).wrap_err(DAMAGED)?;
        let (arch, own) = (&manifest.arch, &engine.facts().arch);
        ensure!(arch == own, "it was made on {arch}, and this engine runs on {own}");
        manifest.name = name.map_or(manifest.name, str::to_owned);
        ensure_absent(engine, &manifest.name).await?;
        Ok(manifest)
    };
    let manifest = unless_interrupted(interrupt, prepare).await?;
    let load = async {
        for pin in manifest.pins() {
            if engine.inspect_image(&pin).await?.is_none() {
                engine.load(archive.stream(IMAGES).await?).await?;
            }
        }
        Ok(())
    };
    let draft = Draft::importing(engine, &manifest, unless_interrupted(interrupt, load)).await?;
    let copy = async {
        for name in manifest.files.keys() {
            draft.storage.put(name, archive.stream(name).await?).await?;
        }
        let found = draft.storage.checksums(manifest.files.keys().cloned().collect()).await?;
        manifest.check(&found).wrap_err(DAMAGED)
    };
    let copied = unless_interrupted(interrupt, copy).await;
    draft.end(copied.map(|()| manifest)).await
}

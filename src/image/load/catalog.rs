//! The images in an archive of Docker's format or the OCI's, each reduced to one platform.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::archive::{Archive, Extent, GZIP, ZSTD, digest_of};
use super::name;
use crate::base::error::{Hint, Result, WrapErr, ensure, eyre};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
pub(super) const NAME: &str = "io.containerd.image.name";
const REFERENCE: &str = "org.opencontainers.image.ref.name";
const DEEPEST_INDEX: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Packed {
    pub names: BTreeSet<String>,
    /// The config's digest.
    pub id: String,
    /// The digest that the archive lists it under, which may be an index's.
    pub source: String,
    pub media_type: String,
    pub manifest: Bytes,
    pub config: Bytes,
    pub layers: Vec<Layer>,
    /// The digests of the layers without their compression.
    pub diff_ids: Vec<String>,
    arch: String,
}

#[derive(Clone, Debug)]
pub(super) struct Layer {
    pub digest: String,
    /// An archive may name a layer that it does not hold.
    pub content: Option<Extent>,
}

impl Packed {
    pub fn label(&self) -> &str {
        self.names.first().unwrap_or(&self.id)
    }

    /// Ranks the image; the lowest is best. A foreign image beats none, as the host may be able to
    /// emulate it.
    fn rank(&self, arch: &str) -> (bool, bool) {
        (self.layers.iter().any(|layer| layer.content.is_none()), self.arch != arch)
    }
}

/// An index or a manifest.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Document {
    pub media_type: Option<String>,
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    media_type: Option<String>,
    pub digest: String,
    annotations: Option<HashMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    architecture: String,
    os: String,
    rootfs: RootFs,
}

#[derive(Default, Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerEntry {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

pub(super) async fn read(archive: &Archive, arch: &str) -> Result<Vec<Packed>> {
    let archive = archive.clone();
    let arch = arch.to_owned();
    tokio::task::spawn_blocking(move || {
        let mut images = from_index(&archive, &arch)?;
        let has_index = !images.is_empty();
        let entries: Option<Vec<DockerEntry>> = parse_file(&archive, "manifest.json")?;
        for entry in entries.unwrap_or_default() {
            // Of the images that were saved by ID, Docker puts only one in its index.
            let is_nameless = entry.repo_tags.as_ref().is_none_or(Vec::is_empty);
            let is_indexed = images.iter().any(|image| blob_path(&image.id) == entry.config);
            if !has_index || (is_nameless && !is_indexed) {
                images.push(from_docker(&archive, entry)?);
            }
        }
        if images.is_empty() {
            return Err(eyre!("it holds no Linux image"))
                .hint("make the archive with `docker save`, not `docker export`");
        }
        Ok(images)
    })
    .await?
}

fn from_index(archive: &Archive, arch: &str) -> Result<Vec<Packed>> {
    let index: Option<Document> = parse_file(archive, "index.json")?;
    let mut images: Vec<Packed> = Vec::new();
    for entry in index.and_then(|index| index.manifests).unwrap_or_default() {
        let annotation = |key| entry.annotations.as_ref()?.get(key);
        // The OCI's annotation is often a bare tag, which names nothing.
        let name =
            annotation(NAME).or(annotation(REFERENCE).filter(|name| name.contains(['/', ':'])));
        let Some(mut image) = choose(archive, &entry, arch, DEEPEST_INDEX)? else {
            ensure!(
                name.is_none(),
                "it names {} but holds no Linux image of it",
                name.unwrap_or(&entry.digest)
            );
            continue;
        };
        image.names.extend(name.map(|name| name::normalize(name)));
        image.source = entry.digest;
        // Some tools list an image's platforms side by side under one name.
        match images.iter_mut().find(|other| !other.names.is_disjoint(&image.names)) {
            Some(other) if image.rank(arch) < other.rank(arch) => *other = image,
            Some(_) => {}
            None => images.push(image),
        }
    }
    Ok(images)
}

/// Returns the best image under a descriptor. An index may name platforms that were never pulled.
fn choose(archive: &Archive, at: &Descriptor, arch: &str, depth: usize) -> Result<Option<Packed>> {
    ensure!(depth > 0, "its indexes are nested too deeply");
    let Some(manifest) = read_blob(archive, &at.digest)? else { return Ok(None) };
    let document: Document = parse(&manifest, &at.digest)?;
    let Some(config) = document.config else {
        let children = document.manifests.iter().flatten();
        let images = children.map(|child| choose(archive, child, arch, depth - 1));
        let images = images.collect::<Result<Vec<_>>>()?;
        return Ok(images.into_iter().flatten().min_by_key(|image| image.rank(arch)));
    };
    let Some(bytes) = read_blob(archive, &config.digest)? else { return Ok(None) };
    let details: Config = parse(&bytes, &config.digest)?;
    // This also leaves out attestations and signatures.
    if details.os != "linux" {
        return Ok(None);
    }
    let layer = |layer: Descriptor| Layer {
        content: find_blob(archive, &layer.digest),
        digest: layer.digest,
    };
    let layers: Vec<_> = document.layers.into_iter().flatten().map(layer).collect();
    let media_type = at.media_type.as_deref().unwrap_or(MANIFEST);
    assemble(media_type, manifest, bytes, details, layers).map(Some)
}

/// Reads an image in Docker's own format, and writes the manifest that this format lacks.
fn from_docker(archive: &Archive, entry: DockerEntry) -> Result<Packed> {
    let find = |path: &str| archive.find(path).ok_or_else(|| eyre!("it lacks {path:?}"));
    let config = archive.read(find(&entry.config)?)?;
    let details: Config = parse(&config, &entry.config)?;
    let mut diff_ids = details.rootfs.diff_ids.iter().flatten();
    let mut layers = Vec::new();
    let mut descriptors = Vec::new();
    for path in entry.layers.unwrap_or_default() {
        let content = find(&path)?;
        let (suffix, digest) = match diff_ids.next() {
            _ if archive.starts_with(content, GZIP)? => ("+gzip", archive.digest(content)?),
            _ if archive.starts_with(content, ZSTD)? => ("+zstd", archive.digest(content)?),
            diff_id => ("", diff_id.cloned().unwrap_or_default()),
        };
        descriptors.push(layer_descriptor(suffix, &digest, content.size));
        layers.push(Layer { digest, content: Some(content) });
    }
    let mut image = assemble(MANIFEST, manifest(&config, &descriptors), config, details, layers)?;
    image.names.extend(entry.repo_tags.iter().flatten().map(|tag| name::normalize(tag)));
    Ok(image)
}

/// Returns whether a config is that of the Linux image with this architecture and these layers.
pub(super) fn describes(config: &[u8], arch: &str, diff_ids: &[String]) -> Result<bool> {
    let Config { architecture, os, rootfs } = parse(config, "config")?;
    Ok(os == "linux" && architecture == arch && rootfs.diff_ids.unwrap_or_default() == diff_ids)
}

/// Describes a layer. `compression` is what the media type ends with, such as `+gzip`.
pub(super) fn layer_descriptor(compression: &str, digest: &str, size: u64) -> Value {
    json!({"mediaType": format!("{LAYER}{compression}"), "digest": digest, "size": size})
}

pub(super) fn manifest(config: &[u8], layers: &[Value]) -> Bytes {
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": {"mediaType": CONFIG, "digest": digest_of(config), "size": config.len()},
        "layers": layers,
    });
    manifest.to_string().into()
}

fn assemble(
    media_type: &str,
    manifest: Bytes,
    config: Bytes,
    details: Config,
    layers: Vec<Layer>,
) -> Result<Packed> {
    let id = digest_of(&config);
    let diff_ids = details.rootfs.diff_ids.unwrap_or_default();
    ensure!(
        diff_ids.len() == layers.len(),
        "the config and manifest of {id} list different layers"
    );
    Ok(Packed {
        names: BTreeSet::new(),
        id,
        source: digest_of(&manifest),
        media_type: media_type.to_owned(),
        manifest,
        config,
        layers,
        diff_ids,
        arch: details.architecture,
    })
}

pub(super) fn blob_path(digest: &str) -> String {
    format!("blobs/{}", digest.replacen(':', "/", 1))
}

fn find_blob(archive: &Archive, digest: &str) -> Option<Extent> {
    archive.find(&blob_path(digest))
}

fn read_blob(archive: &Archive, digest: &str) -> Result<Option<Bytes>> {
    let bytes = find_blob(archive, digest).map(|blob| archive.read(blob)).transpose()?;
    ensure!(bytes.iter().all(|bytes| digest_of(bytes) == digest), "its blob {digest:?} is damaged");
    Ok(bytes)
}

fn parse_file<T: DeserializeOwned>(archive: &Archive, path: &str) -> Result<Option<T>> {
    archive.find(path).map(|file| parse(&archive.read(file)?, path)).transpose()
}

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8], name: &str) -> Result<T> {
    serde_json::from_slice(bytes).wrap_err_with(|| format!("its {name:?} is not valid"))
}

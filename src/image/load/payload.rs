//! The OCI archive that one node is sent, put together as it is read.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::archive::{Archive, Extent, digest_of};
use super::catalog::{Layer, NAME, Packed, blob_path};
use crate::base::error::{Hint, Result, ensure, eyre};
use crate::engine::ByteStream;

const BLOCK: u64 = 512;

pub(super) struct Payload {
    pub tar: ByteStream,
    pub layer_bytes: u64,
}

/// Checks layers against their digests, once for all nodes, which then take them on trust.
pub(super) async fn verify(archive: &Archive, layers: &[&Layer]) -> Result<()> {
    let archive = archive.clone();
    let layers = locate(layers)?;
    tokio::task::spawn_blocking(move || {
        for (digest, content) in layers {
            ensure!(archive.digest(content)? == digest, "the layer {digest:?} is damaged");
        }
        Ok(())
    })
    .await?
}

/// Holds the images' manifests and configs, but only the given layers.
pub(super) fn build(archive: &Archive, images: &[&Packed], layers: &[&Layer]) -> Result<Payload> {
    let mut documents = BTreeMap::from([
        ("oci-layout".to_owned(), Bytes::from(r#"{"imageLayoutVersion":"1.0.0"}"#)),
        ("index.json".to_owned(), index(images).to_string().into()),
    ]);
    for bytes in images.iter().flat_map(|image| [&image.manifest, &image.config]) {
        documents.insert(blob_path(&digest_of(bytes)), bytes.clone());
    }
    let mut parts = Vec::new();
    for (path, bytes) in documents {
        parts.extend(entry(&path, bytes.len() as u64, fixed(bytes))?);
    }
    let mut layer_bytes = 0;
    for (digest, content) in locate(layers)? {
        parts.extend(entry(&blob_path(&digest), content.size, archive.stream(content))?);
        layer_bytes += content.size;
    }
    parts.push(zeros(2 * BLOCK));
    Ok(Payload { tar: stream::iter(parts).flatten().boxed(), layer_bytes })
}

/// Returns a tar archive of one layer, at the path it has in an OCI layout in `directory`.
pub(super) fn single(archive: &Archive, directory: &str, layer: &Layer) -> Result<Payload> {
    let content = extent(layer)?;
    let path = format!("{directory}/{}", blob_path(&layer.digest));
    let parts = entry(&path, content.size, archive.stream(content))?;
    let tar = stream::iter(parts).flatten().chain(zeros(2 * BLOCK)).boxed();
    Ok(Payload { tar, layer_bytes: content.size })
}

fn locate(layers: &[&Layer]) -> Result<BTreeMap<String, Extent>> {
    layers.iter().map(|layer| Ok((layer.digest.clone(), extent(layer)?))).collect()
}

fn extent(Layer { digest, content }: &Layer) -> Result<Extent> {
    content
        .ok_or_else(|| eyre!("the image came without its layer {digest:?}"))
        .hint("remove the image from the engine, then pull or build it again")
}

fn index(images: &[&Packed]) -> Value {
    let manifests = images.iter().flat_map(|image| {
        // The ID keeps an image with no other name, and its layers when a tag moves on. It comes
        // first, or ctr would race with the CRI plugin, which adds it on seeing any other name.
        [&image.id].into_iter().chain(&image.names).map(|name| {
            json!({
                "mediaType": image.media_type,
                "digest": digest_of(&image.manifest),
                "size": image.manifest.len(),
                "annotations": {NAME: name},
            })
        })
    });
    json!({"schemaVersion": 2, "manifests": manifests.collect::<Vec<_>>()})
}

fn entry(path: &str, size: u64, content: ByteStream) -> Result<[ByteStream; 3]> {
    let mut header = tar::Header::new_gnu();
    header.set_path(path)?;
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(size);
    header.set_mode(0o444);
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    Ok([
        fixed(header.as_bytes().to_vec().into()),
        content,
        zeros(size.next_multiple_of(BLOCK) - size),
    ])
}

fn fixed(bytes: Bytes) -> ByteStream {
    stream::iter([Ok(bytes)]).boxed()
}

fn zeros(count: u64) -> ByteStream {
    fixed(vec![0; count as usize].into())
}

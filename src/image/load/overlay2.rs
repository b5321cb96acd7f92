//! An image's layers, put together from the files of Docker's overlay2 driver. Their layout is no interface.

use std::collections::BTreeSet;
use std::io::{BufReader, BufWriter, Read, Seek};

use futures::stream;
use serde_json::json;
use tokio_util::io::SyncIoBridge;

use super::archive::{Archive, CHUNK, digest_of, temporary_file};
use super::catalog::{self, blob_path};
use super::split;
use super::store::chain_ids;
use crate::base::deadline;
use crate::base::error::{Result, eyre};
use crate::base::script::script;
use crate::engine::{Image, STORAGE};
use crate::node::Node;

/// An image, and how many of its layers, from the lowest, no node needs.
type Upper = (Image, usize);

/// Returns an OCI archive of the images without their lower layers.
pub(super) async fn export(reader: &Node, images: Vec<Upper>) -> Result<Archive> {
    let pack = reader.command(["tar", "--create", "--directory", STORAGE]);
    let mut copy = tokio::fs::File::from_std(temporary_file()?);
    pack.args(record_paths(&images)).stream_to(&mut copy).await?;
    let records = Archive::index(copy.into_std().await)?;

    let paths = stream::iter([Ok(file_paths(&records, &images)?.into())]);
    let read = reader.command(script!("read-layers")).args([STORAGE]).stdin_stream(paths);
    let (mut sink, files) = tokio::io::duplex(4 * CHUNK as usize);
    let files = BufReader::with_capacity(CHUNK as usize, SyncIoBridge::new(files));
    let archive = tokio::task::spawn_blocking(move || repack(&records, files, &images));
    read.deadline(deadline::secs(1800)).stream_to(&mut sink).await?;
    drop(sink);
    archive.await?
}

fn config_path(image: &Image) -> String {
    format!("image/overlay2/imagedb/content/{}", image.id.replace(':', "/"))
}

/// Returns where each layer's `tar-split.json.gz` and `cache-id` are, lowest first.
fn layer_directories(image: &Image) -> Vec<String> {
    let directory = |id: &String| format!("image/overlay2/layerdb/{}", id.replace(':', "/"));
    chain_ids(&image.layers).iter().map(directory).collect()
}

fn record_paths(images: &[Upper]) -> BTreeSet<String> {
    let of_layer = |layer| ["tar-split.json.gz", "cache-id"].map(|file| format!("{layer}/{file}"));
    let of_image = |(image, _): &Upper| {
        layer_directories(image).into_iter().flat_map(of_layer).chain([config_path(image)])
    };
    images.iter().flat_map(of_image).collect()
}

fn read(records: &Archive, path: &str) -> Result<bytes::Bytes> {
    records.read(records.find(path).ok_or_else(|| eyre!("no {path}"))?)
}

/// Returns the paths of the files that `repack` reads, in its order, each ended by a zero byte.
fn file_paths(records: &Archive, images: &[Upper]) -> Result<String> {
    let mut paths = String::new();
    for (image, known) in images {
        for directory in layer_directories(image).iter().skip(*known) {
            let id = String::from_utf8(read(records, &format!("{directory}/cache-id"))?.into())?;
            for name in split::files(&read(records, &format!("{directory}/tar-split.json.gz"))?)? {
                paths.push_str(&format!("overlay2/{id}/diff/{name}\0"));
            }
        }
    }
    Ok(paths)
}

fn repack(records: &Archive, mut files: impl Read, images: &[Upper]) -> Result<Archive> {
    let read = |path: &str| read(records, path);
    let mut out = BufWriter::with_capacity(CHUNK as usize, temporary_file()?);
    let mut ends = Vec::new();
    let mut documents = Vec::new();
    let mut manifests = Vec::new();
    for (image, known) in images {
        let mut layers = Vec::new();
        for (digest, directory) in image.layers.iter().zip(layer_directories(image)) {
            let record = read(&format!("{directory}/tar-split.json.gz"))?;
            let length = if layers.len() < *known {
                split::length(&record)?
            } else {
                let start = out.stream_position()?;
                split::join(&record, &mut files, &mut out)?;
                let end = out.stream_position()?;
                ends.push((blob_path(digest), end));
                end - start
            };
            layers.push(catalog::layer_descriptor("", digest, length));
        }
        let config = read(&config_path(image))?;
        let manifest = catalog::manifest(&config, &layers);
        let digest = digest_of(&manifest);
        // Reading the archive checks each against the digest in its name.
        documents.extend([(blob_path(&image.id), config), (blob_path(&digest), manifest)]);
        manifests.push(json!({"digest": digest}));
    }
    Archive::of_parts(out.into_inner()?, ends, documents, &manifests)
}

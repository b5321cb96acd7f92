//! An image's upper layers, read straight from Docker's storage, as its API exports all or none.
//!
//! That storage is no interface. So whatever comes from it is checked against the image's digests,
//! and the caller turns to an export after any failure.

use std::io::{BufWriter, Write};

use serde_json::json;

use super::archive::{Archive, digest_of, temporary_file};
use super::catalog::{self, blob_path};
use super::split;
use super::store::chain_ids;
use crate::base::deadline;
use crate::base::error::{Result, eyre};
use crate::base::script::script;
use crate::engine::{ContainerSpec, Engine, HELPER_LABEL, Image, STORAGE};
use crate::node::Node;

/// A smaller image is exported in less time than a container takes to start.
const WORTHWHILE_BYTES: u64 = 32 << 20;

/// An image, and how many of its layers, from the lowest, no node needs.
pub(super) type Upper = (Image, usize);

pub(super) fn is_worthwhile(engine: &Engine, images: &[Upper]) -> bool {
    let saves_much = |(image, known): &Upper| *known > 0 && image.bytes > WORTHWHILE_BYTES;
    engine.facts().overlay2 && images.iter().any(saves_much)
}

/// Returns an OCI archive of the images without their lower layers. `node` lends its image to the
/// reader.
pub(super) async fn export(node: &Node, images: Vec<Upper>) -> Result<Archive> {
    let engine = node.engine();
    let spec = ContainerSpec {
        name: format!("kindrs-load-{:08x}", rand::random::<u32>()),
        image: engine.inspect(node.id()).await?.image_id,
        // No cluster has this name, so `prune` removes one that was never started.
        labels: [(HELPER_LABEL.to_owned(), "kindrs_load".to_owned())].into(),
        entrypoint: Some(vec!["cat".into()]),
        storage: vec!["image/overlay2", "overlay2"],
        ..ContainerSpec::default()
    };
    let stored = Node::with_helper(engine, &spec, async |reader| {
        let read = reader.command(script!("read-layers")).args([STORAGE]).args(paths(&images));
        let mut copy = tokio::fs::File::from_std(temporary_file()?);
        read.deadline(deadline::secs(1800)).stream_to(&mut copy).await?;
        Ok(copy.into_std().await)
    })
    .await?;
    tokio::task::spawn_blocking(move || repack(&Archive::index(stored)?, &images)).await?
}

fn config_path(image: &Image) -> String {
    format!("image/overlay2/imagedb/content/{}", image.id.replace(':', "/"))
}

/// Returns where each layer's `tar-split.json.gz` and `cache-id` are, lowest first.
fn layer_directories(image: &Image) -> Vec<String> {
    let directory = |id: &String| format!("image/overlay2/layerdb/{}", id.replace(':', "/"));
    chain_ids(&image.layers).iter().map(directory).collect()
}

fn paths(images: &[Upper]) -> std::collections::BTreeSet<String> {
    let of_image = |(image, known): &Upper| {
        let layers = layer_directories(image);
        let records = layers.iter().map(|layer| format!("{layer}/tar-split.json.gz"));
        let files = layers.iter().skip(*known).map(|layer| format!("{layer}/cache-id"));
        records.chain(files).chain([config_path(image)]).collect::<Vec<_>>()
    };
    images.iter().flat_map(of_image).collect()
}

fn repack(stored: &Archive, images: &[Upper]) -> Result<Archive> {
    let read = |path: &str| stored.read(stored.find(path).ok_or_else(|| eyre!("no {path}"))?);
    let mut tar = tar::Builder::new(BufWriter::new(temporary_file()?));
    let mut add = |path: &str, write: &dyn Fn(&mut tar::EntryWriter) -> Result<()>| {
        let mut header = tar::Header::new_gnu();
        let mut entry = tar.append_writer(&mut header, path)?;
        write(&mut entry)?;
        Result::<_>::Ok(entry.finish()?)
    };
    let mut manifests = Vec::new();
    for (image, known) in images {
        let mut layers = Vec::new();
        for (digest, directory) in image.layers.iter().zip(layer_directories(image)) {
            let record = read(&format!("{directory}/tar-split.json.gz"))?;
            if layers.len() >= *known {
                let id = String::from_utf8(read(&format!("{directory}/cache-id"))?.into())?;
                let files = format!("overlay2/{id}/diff");
                add(&blob_path(digest), &|out| split::join(&record, stored, &files, out))?;
            }
            layers.push(catalog::layer_descriptor("", digest, split::length(&record)?));
        }
        let config = read(&config_path(image))?;
        let manifest = catalog::manifest(&config, &layers);
        // Reading the archive checks each against the digest in its name.
        add(&blob_path(&image.id), &|out| Ok(out.write_all(&config)?))?;
        add(&blob_path(&digest_of(&manifest)), &|out| Ok(out.write_all(&manifest)?))?;
        manifests.push(json!({"digest": digest_of(&manifest)}));
    }
    add("index.json", &|out| Ok(serde_json::to_writer(out, &json!({"manifests": manifests}))?))?;
    Archive::index(tar.into_inner()?.into_inner()?)
}

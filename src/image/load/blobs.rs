//! An image's blobs, read from the containerd in which Docker keeps them.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde_json::json;
use tokio::io::AsyncSeekExt;

use super::archive::{Archive, digest_of, temporary_file};
use super::catalog::{self, Document, blob_path, parse};
use crate::base::deadline;
use crate::base::error::{Result, bail};
use crate::engine::{CONTAINERD_SOCKET, Image, STORAGE};
use crate::node::{Command, Node};

/// Returns an OCI archive of the images, each without that many of its lowest layers.
pub(super) async fn export(
    node: &Node,
    namespace: &str,
    images: &[(Image, usize)],
) -> Result<Archive> {
    let store = Blobs { node, namespace };
    let mut documents = Vec::new();
    let mut layers = BTreeSet::new();
    let mut tops = Vec::new();
    for (image, known) in images {
        let found = store.find(image).await?;
        tops.push(json!({"digest": image.id, "mediaType": found.media_type}));
        documents.extend(found.documents.into_iter().map(|it| (blob_path(&digest_of(&it)), it)));
        layers.extend(found.layers.into_iter().skip(*known));
    }

    let mut file = tokio::fs::File::from_std(temporary_file()?);
    let mut ends = Vec::new();
    for digest in layers {
        store.get(&digest).stream_to(&mut file).await?;
        ends.push((blob_path(&digest), file.stream_position().await?));
    }
    Archive::of_parts(file.into_std().await, ends, documents, &tops)
}

struct Blobs<'a> {
    node: &'a Node,
    namespace: &'a str,
}

struct Found {
    /// That of the first document.
    media_type: Option<String>,
    /// The indexes from the top down, and the manifest and config of the engine's platform.
    documents: Vec<Bytes>,
    layers: Vec<String>,
}

impl Blobs<'_> {
    fn get(&self, digest: &str) -> Command {
        let socket = format!("{STORAGE}/{CONTAINERD_SOCKET}");
        let ctr = self.node.command(["ctr", "--address", &socket, "--namespace", self.namespace]);
        ctr.args(["content", "get", digest]).deadline(deadline::secs(1800))
    }

    async fn read(&self, digest: &str) -> Result<Bytes> {
        let mut bytes = Vec::new();
        self.get(digest).stream_to(&mut bytes).await.map(|()| bytes.into())
    }

    async fn find(&self, image: &Image) -> Result<Found> {
        let arch = &self.node.engine().facts().arch;
        let mut documents = Vec::new();
        let mut top_type = None;
        let mut due = vec![image.id.clone()];
        while let Some(digest) = due.pop() {
            let bytes = match self.read(&digest).await {
                // An index may name platforms that were never pulled.
                Err(_) if digest != image.id => continue,
                read => read?,
            };
            let Document { media_type, manifests, config, layers } = parse(&bytes, &digest)?;
            let media_type = top_type.get_or_insert(media_type).clone();
            let Some(config) = config else {
                due.extend(manifests.into_iter().flatten().rev().map(|child| child.digest));
                documents.push(bytes);
                continue;
            };
            let Ok(config) = self.read(&config.digest).await else { continue };
            if catalog::describes(&config, arch, &image.layers)? {
                documents.extend([bytes, config]);
                let layers = layers.into_iter().flatten().map(|layer| layer.digest).collect();
                return Ok(Found { media_type, documents, layers });
            }
        }
        bail!("containerd has no manifest of {} for {arch}", image.id)
    }
}

//! Getting only those layers from the engine that nodes lack. Its API exports all or none.
//!
//! Whatever comes by these ways is checked against the image's digests, and the caller turns to an
//! export after any failure.

use super::archive::Archive;
use super::storage::StorageHelper;
use super::{blobs, overlay2};
use crate::base::error::Result;
use crate::engine::{Image, ImageStore, Storage};
use crate::node::Node;

/// A smaller image is exported in less time than a container takes to start.
const WORTHWHILE_BYTES: u64 = 32 << 20;
/// Where all layers are needed, this saves only the copy that the overlay2 driver makes for an export.
const WORTHWHILE_WHOLE_BYTES: u64 = 256 << 20;

/// `images` has with each image how many of its layers, from the lowest, no node needs.
pub(super) fn is_worthwhile(store: &ImageStore, images: &[(Image, usize)]) -> bool {
    images.iter().any(|(image, known)| match (store, known) {
        (ImageStore::Overlay2 | ImageStore::Containerd { .. }, 1..) => {
            image.bytes > WORTHWHILE_BYTES
        }
        (ImageStore::Overlay2, 0) => image.bytes > WORTHWHILE_WHOLE_BYTES,
        _ => false,
    })
}

/// Returns an OCI archive of the images without their lower layers. `node` lends its image to the reader.
pub(super) async fn export(node: &Node, images: Vec<(Image, usize)>) -> Result<Archive> {
    let reader = StorageHelper::start(node, Storage::Images).await?;
    match &node.engine().facts().image_store {
        ImageStore::Containerd { namespace, .. } => {
            blobs::export(reader.node(), namespace, &images).await
        }
        _ => overlay2::export(reader.node(), images).await,
    }
}

//! What a new cluster starts with.

use std::sync::OnceLock;

use crate::base::error::Result;
use crate::config::ClusterSpec;
use crate::engine::Engine;
use crate::node::Node;
use crate::snapshot::{Snapshot, Source};

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Empty,
    /// A setup follows. Its leading `images` are loaded as soon as nodes can take them.
    Setup {
        images: &'a [String],
        /// Set once all nodes have them.
        loaded: &'a OnceLock<()>,
    },
    Clone(Original<'a>),
}

/// A clone is made as any cluster is, with new keys and a new etcd. But its nodes start with
/// their originals' files, and that etcd gets the original's objects before an API server sees it.
#[derive(Clone, Copy)]
pub struct Original<'a> {
    pub snapshot: &'a Snapshot,
    /// The snapshot's.
    pub spec: &'a ClusterSpec,
}

impl<'a> Origin<'a> {
    pub(super) fn original(self) -> Option<Original<'a>> {
        match self {
            Self::Empty | Self::Setup { .. } => None,
            Self::Clone(original) => Some(original),
        }
    }
}

impl<'a> Original<'a> {
    /// None if the snapshot has no image for this container of the `clone`.
    pub(super) async fn image(
        &self,
        engine: &Engine,
        clone: &ClusterSpec,
        name: &str,
    ) -> Result<Option<String>> {
        self.snapshot.image_for(engine, &clone.name_in(&self.spec.name, name)).await
    }

    pub(super) async fn source_for(&self, clone: &ClusterSpec, node: &Node) -> Result<Source<'a>> {
        self.snapshot.source_for(self.spec, node, clone.name_in(&self.spec.name, node.name())).await
    }
}

//! Filling a node from a snapshot, as it was or under another identity.

use std::fs::File;

use futures::future::try_join_all;

use super::manifest::{SHARED, root_file, volume_file};
use super::{Snapshot, SnapshotVolume, spool, volume_of};
use crate::config::ClusterSpec;
use crate::error::{Hint, Result, eyre};
use crate::etcd::Database;
use crate::node::{Node, filter_packed};
use crate::render::clone::{ETCD_DATABASE, IDENTITY, inherits};
use crate::state::shared;

/// A snapshot that is open for filling one node.
///
/// The engine flushes the host's whole disk whenever it unmounts a container, as it does to create or
/// remove one, or to copy into one that is not running. So `/var` is filled after all other copying,
/// and the first node's source stays open for the rest of the reading.
pub struct Source<'a> {
    snapshot: &'a Snapshot,
    storage: SnapshotVolume,
    node: Node,
    /// The node's `/var`.
    volume: String,
    /// The volume that all nodes share, if this one is to fill it.
    shared: Option<String>,
    /// The name of its original.
    saved: String,
}

impl Snapshot {
    /// For a container that has not started, and is to follow the node `saved` of the snapshot's `spec`.
    pub async fn source_for(
        &self,
        spec: &ClusterSpec,
        node: &Node,
        saved: String,
    ) -> Result<Source<'_>> {
        let container = node.engine().inspect(node.id()).await?;
        let is_first = spec.control_planes().next().is_some_and(|first| first.name == saved);
        let fills_shared = is_first && self.manifest.files.contains_key(SHARED);
        let (volume, shared) =
            (volume_of(&container)?, shared::of(&container).filter(|_| fills_shared));
        let volumes: Vec<_> = [volume].into_iter().chain(shared).collect();
        let storage = self.open_volume(node.engine(), &volumes).await?;
        let (volume, shared) = (volume.to_owned(), shared.map(str::to_owned));
        Ok(Source { snapshot: self, storage, node: node.clone(), volume, shared, saved })
    }

    /// Gives a container that has not started the saved state of its namesake.
    pub async fn fill(&self, spec: &ClusterSpec, node: &Node) -> Result<()> {
        let source = self.source_for(spec, node, node.name().to_owned()).await?;
        let root = async { node.unpack(source.root().await?).await };
        let filled = tokio::try_join!(root, source.copy_volumes(&[]));
        source.close(filled).await.map(drop)
    }
}

impl Source<'_> {
    async fn root(&self) -> Result<File> {
        spool(async |sink| self.storage.get(&root_file(&self.saved), sink).await).await
    }

    async fn copy_volumes(&self, left_out: &[&str]) -> Result<()> {
        if let Some(shared) = &self.shared {
            self.storage.unpack(SHARED, shared, &[]).await?;
        }
        self.storage.unpack(&volume_file(&self.saved), &self.volume, left_out).await
    }

    /// What a clone's node inherits outside `/var`. `certificates` is its directory of those.
    pub async fn copy_files(&self, certificates: &str) -> Result<()> {
        let kept = filter_packed(self.root().await?, |path| inherits(path, certificates))?;
        self.node.unpack(kept).await
    }

    pub async fn copy_var(&self) -> Result<()> {
        self.copy_volumes(&IDENTITY).await
    }

    /// That of the member which had got furthest. `spec` is the snapshot's.
    pub async fn database(&self, spec: &ClusterSpec) -> Result<Database> {
        let (storage, manifest) = (&self.storage, &self.snapshot.manifest);
        let read = async |tar: String| {
            let file = spool(async |file| storage.extract(&tar, ETCD_DATABASE, file).await).await?;
            (file.metadata()?.len() > 0).then(|| Database::open(file)).transpose()
        };
        let members = spec.with_role(spec.etcd_role()).map(|node| volume_file(&node.name));
        let all = try_join_all(members.filter(|file| manifest.files.contains_key(file)).map(read))
            .await?;
        all.into_iter().flatten().max_by(|a, b| a.revision.cmp(&b.revision)).ok_or_else(|| {
            eyre!("the snapshot {:?} has no {ETCD_DATABASE}", manifest.name)
                .hint("a cluster whose etcd is external, mounted or moved cannot be cloned")
        })
    }

    /// Checks every file of the snapshot.
    pub async fn verify(&self) -> Result<()> {
        self.snapshot.check(&self.storage, |_| true).await
    }

    pub async fn close<T>(self, result: Result<T>) -> Result<T> {
        self.storage.close(result).await
    }

    /// After the node was removed, whose volume the engine then kept for this one's sake.
    pub async fn discard(self) -> Result<()> {
        self.storage.close(Ok(())).await?;
        self.node.engine().remove_volume(&self.volume).await.map(drop)
    }
}

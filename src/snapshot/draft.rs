//! A snapshot in the making.

use std::collections::BTreeMap;
use std::path::Path;

use futures::future::try_join_all;
use k8s_openapi::jiff::Timestamp;
use tokio_util::io::ReaderStream;

use super::manifest::{FORMAT, PINS, SHARED, SPEC, SavedImage, WORKLOADS, root_file, volume_file};
use super::{Manifest, PREFIX, SnapshotVolume, ensure_absent, taken, volume_of};
use crate::config::ClusterSpec;
use crate::engine::{Container, Engine, Volume};
use crate::error::{Result, ensure, eyre, with_cleanup};
use crate::render::paths::STATE;
use crate::state::{Cluster, Member, labels, shared, stored};

pub struct Draft {
    engine: Engine,
    files: String,
    pub(super) storage: SnapshotVolume,
}

/// The tag that keeps a container's image on the engine.
fn pin(container: &Container) -> Result<String> {
    let digest = container.image_id.trim_start_matches("sha256:").get(..16);
    Ok(format!("{PINS}{}", digest.ok_or_else(|| eyre!("an image has no ID"))?))
}

fn shared_volume(cluster: &Cluster) -> Option<&str> {
    shared::of(&cluster.nodes().next()?.container)
}

impl Draft {
    pub async fn of(engine: &Engine, name: &str, cluster: &Cluster) -> Result<Self> {
        ensure_absent(engine, name).await?;
        let volumes = cluster.nodes().map(|member| volume_of(&member.container));
        let mut volumes = volumes.collect::<Result<Vec<_>>>()?;
        volumes.extend(shared_volume(cluster));
        let image = &cluster.control_plane()?.container.image_id;
        let pins = cluster.members.iter().map(|member| pin(&member.container));
        let labels = [(labels::SNAPSHOT_IMAGES, pins.collect::<Result<Vec<_>>>()?.join(","))];
        Self::begin(engine, &cluster.name, &labels, async |files| {
            let prepared = cluster.nodes().flat_map(Member::prepared).collect();
            SnapshotVolume::open(engine, &cluster.name, image, files, &volumes, prepared).await
        })
        .await
    }

    /// `load` puts the manifest's images on the engine. The volume comes first, and keeps them from
    /// `prune`.
    pub(super) async fn importing(
        engine: &Engine,
        manifest: &Manifest,
        load: impl Future<Output = Result<()>>,
    ) -> Result<Self> {
        let labels = [
            (labels::SNAPSHOT_IMAGES, manifest.pins().join(",")),
            (labels::SNAPSHOT_IMPORTED, Timestamp::now().to_string()),
        ];
        Self::begin(engine, &manifest.cluster, &labels, async |files| {
            load.await?;
            SnapshotVolume::open(
                engine,
                &manifest.cluster,
                manifest.node_image()?,
                files,
                &[],
                [].into(),
            )
            .await
        })
        .await
    }

    async fn begin(
        engine: &Engine,
        cluster: &str,
        labels: &[(&str, String)],
        open: impl AsyncFnOnce(&str) -> Result<SnapshotVolume>,
    ) -> Result<Self> {
        let files = format!("kindrs-vault-{:016x}", rand::random::<u64>());
        let labels = labels.iter().cloned().chain([(labels::SNAPSHOT_VOLUME, cluster.to_owned())]);
        let labels = labels.map(|(key, value)| (key.to_owned(), value)).collect();
        engine.create_volume(&Volume { name: files.clone(), labels }).await?;
        match open(&files).await {
            Ok(storage) => Ok(Self { engine: engine.clone(), files, storage }),
            Err(error) => with_cleanup(Err(error), engine.remove_volume(&files).await),
        }
    }

    /// The nodes must be paused or stopped.
    pub async fn copy(&self, cluster: &Cluster) -> Result<()> {
        let nodes = try_join_all(cluster.nodes().map(|member| self.copy_node(member)));
        let shared = shared_volume(cluster).map(|volume| self.storage.pack(volume, SHARED));
        tokio::try_join!(nodes, try_join_all(shared)).map(drop)
    }

    async fn copy_node(&self, member: &Member) -> Result<()> {
        let root = async {
            let is_own = |path: &Path| !member.container.mounts.keys().any(|m| path.starts_with(m));
            let tar = tokio::fs::File::from_std(member.node.pack(&STATE, is_own).await?);
            self.storage
                .put(&root_file(member.name()), ReaderStream::with_capacity(tar, 1 << 18))
                .await
        };
        let (volume, file) = (volume_of(&member.container)?, volume_file(member.name()));
        tokio::try_join!(root, self.storage.pack(volume, &file)).map(drop)
    }

    /// Describes what was copied, and keeps its images on the engine.
    pub async fn describe(
        &self,
        name: &str,
        cluster: &Cluster,
        spec: &ClusterSpec,
        workloads: String,
    ) -> Result<Manifest> {
        let put =
            |file, text: String| self.storage.put(file, futures::stream::iter([Ok(text.into())]));
        let (version, ..) = tokio::try_join!(
            cluster.control_plane()?.node.version(),
            put(SPEC, stored::encode(spec)?),
            put(WORKLOADS, workloads),
        )?;
        let files = cluster.nodes().flat_map(|m| [root_file(m.name()), volume_file(m.name())]);
        let common = [SPEC, WORKLOADS].into_iter().chain(shared_volume(cluster).map(|_| SHARED));
        let names: Vec<_> = files.chain(common.map(String::from)).collect();
        let files = self.storage.checksums(names.clone()).await?;
        ensure!(files.len() == names.len(), "a file of the snapshot was not written");
        let mut images = BTreeMap::new();
        for Member { container, .. } in &cluster.members {
            let pin = pin(container)?;
            self.engine.tag_image(&container.image_id, &pin).await?;
            images
                .insert(container.name.clone(), SavedImage { name: container.image.clone(), pin });
        }
        Ok(Manifest {
            format: FORMAT,
            name: name.to_owned(),
            cluster: cluster.name.clone(),
            created: Timestamp::from_second(Timestamp::now().as_second())?,
            arch: self.engine.facts().arch.clone(),
            images,
            files,
            version: Some(format!("v{version}")),
            setup: None,
        })
    }

    /// Makes it a snapshot, or after a failure removes it.
    pub async fn end(self, manifest: Result<Manifest>) -> Result<Manifest> {
        let Self { engine, files, storage } = self;
        let list = async {
            let manifest = manifest?;
            let labels = [
                (labels::SNAPSHOT.to_owned(), serde_json::to_string(&manifest)?),
                (labels::SNAPSHOT_FILES.to_owned(), files.clone()),
            ];
            let entry =
                Volume { name: format!("{PREFIX}{}", manifest.name), labels: labels.into() };
            if engine.create_volume(&entry).await? == entry {
                Ok(manifest)
            } else {
                Err(taken(&manifest.name))
            }
        };
        let listed = list.await;
        let is_listed = listed.is_ok();
        let result = storage.close(listed).await;
        if !is_listed {
            // If this fails too, `prune` finds it.
            drop(engine.remove_volume(&files).await);
        }
        result
    }
}

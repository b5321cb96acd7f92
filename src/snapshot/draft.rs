//! A snapshot in the making.

use std::collections::BTreeMap;
use std::path::Path;

use futures::future::try_join_all;
use k8s_openapi::jiff::Timestamp;
use tokio_util::io::ReaderStream;

use super::manifest::{FORMAT, PINS, SPEC, SavedImage, root_file, volume_file};
use super::{Manifest, PREFIX, Vault, ensure_absent, taken, volume_of};
use crate::config::ClusterSpec;
use crate::engine::{Engine, Volume};
use crate::error::{Result, eyre};
use crate::state::{Cluster, Member, STATE, labels, stored};

pub struct Draft {
    engine: Engine,
    files: String,
    pub(super) vault: Vault,
}

impl Draft {
    pub async fn of(engine: &Engine, name: &str, cluster: &Cluster) -> Result<Self> {
        ensure_absent(engine, name).await?;
        let volumes = cluster.nodes().map(|member| volume_of(&member.container));
        let image = &cluster.control_plane()?.container.image_id;
        Self::begin(engine, &cluster.name, image, &volumes.collect::<Result<Vec<_>>>()?).await
    }

    pub(super) async fn begin(
        engine: &Engine,
        cluster: &str,
        image: &str,
        volumes: &[&str],
    ) -> Result<Self> {
        let files = format!("kindrs-vault-{:016x}", rand::random::<u64>());
        let labels = [(labels::VAULT.to_owned(), cluster.to_owned())].into();
        engine.create_volume(&Volume { name: files.clone(), labels }).await?;
        match Vault::open(engine, cluster, image, &files, volumes).await {
            Ok(vault) => Ok(Self { engine: engine.clone(), files, vault }),
            Err(error) => engine.remove_volume(&files).await.and(Err(error)),
        }
    }

    /// The nodes must be paused or stopped.
    pub async fn copy(&self, cluster: &Cluster) -> Result<()> {
        try_join_all(cluster.nodes().map(|member| self.copy_node(member))).await.map(drop)
    }

    async fn copy_node(&self, member: &Member) -> Result<()> {
        let root = async {
            let is_own = |path: &Path| !member.container.mounts.keys().any(|m| path.starts_with(m));
            let tar = tokio::fs::File::from_std(member.node.pack(&STATE, is_own).await?);
            self.vault
                .put(&root_file(member.name()), ReaderStream::with_capacity(tar, 1 << 18))
                .await
        };
        let (volume, file) = (volume_of(&member.container)?, volume_file(member.name()));
        tokio::try_join!(root, self.vault.pack(volume, &file)).map(drop)
    }

    /// Describes what was copied, and keeps its images on the engine.
    pub async fn describe(
        &self,
        name: &str,
        cluster: &Cluster,
        spec: &ClusterSpec,
    ) -> Result<Manifest> {
        self.vault.put(SPEC, futures::stream::iter([Ok(stored::encode(spec)?.into())])).await?;
        let files = cluster.nodes().flat_map(|m| [root_file(m.name()), volume_file(m.name())]);
        let files = self.vault.checksums(files.chain([SPEC.to_owned()]).collect()).await?;
        let mut images = BTreeMap::new();
        for Member { container, .. } in &cluster.members {
            let digest = container.image_id.trim_start_matches("sha256:").get(..16);
            let pin = format!("{PINS}{}", digest.ok_or_else(|| eyre!("an image has no ID"))?);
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
        })
    }

    /// Makes it a snapshot, or after a failure removes it.
    pub async fn end(self, manifest: Result<Manifest>) -> Result<Manifest> {
        let Self { engine, files, vault } = self;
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
        let result = vault.close(listed).await;
        if !is_listed {
            // If this fails too, `prune` finds it.
            drop(engine.remove_volume(&files).await);
        }
        result
    }
}

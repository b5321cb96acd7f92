//! A snapshot in the making.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use futures::future::try_join_all;
use jiff::Timestamp;

use super::manifest::{
    FORMAT, OBJECTS, PINS, ROOTS, SHARED, SPEC, SavedImage, WORKLOADS, root_file, volume_file,
};
use super::volume::{etcd_members, streamed};
use super::{Manifest, PREFIX, SnapshotVolume, ensure_absent, taken, volume_of};
use crate::base::error::{Result, ensure, eyre, with_cleanup};
use crate::config::ClusterSpec;
use crate::engine::{Container, Engine, Volume};
use crate::etcd::{Database, Directories};
use crate::pki::Roots;
use crate::render::clone::is_credential;
use crate::render::paths::BASELINES;
use crate::state::{Cluster, Member, labels, shared, stored};

pub struct Draft {
    engine: Engine,
    files: String,
    pub(super) storage: SnapshotVolume,
}

/// What of the nodes is not copied.
#[derive(Default)]
pub struct LeftOut<'a> {
    /// The nodes' directory of certificates, if their credentials outside `/var` are to be left
    /// out.
    pub credentials_in: Option<&'a str>,
    pub in_var: Vec<&'a str>,
}

/// Returns the tag that keeps a container's image on the engine.
fn pin(container: &Container) -> Result<String> {
    let digest = container.image_id.trim_start_matches("sha256:").get(..16);
    Ok(format!("{PINS}{}", digest.ok_or_else(|| eyre!("an image has no ID"))?))
}

fn shared_volume(cluster: &Cluster) -> Option<&str> {
    shared::of(&cluster.nodes().next()?.container)
}

/// Returns the tar archives among the files of this cluster's snapshot.
fn archives(cluster: &Cluster) -> impl Iterator<Item = String> {
    let nodes = cluster.nodes().flat_map(|m| [root_file(m.name()), volume_file(m.name())]);
    nodes.chain(shared_volume(cluster).map(|_| SHARED.to_owned()))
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

    /// Starts an import. `load` puts the manifest's images on the engine, after the volume that
    /// keeps them from `prune` is made.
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

    /// Copies the nodes, which must be paused or stopped.
    pub async fn copy(&self, cluster: &Cluster, left_out: &LeftOut<'_>) -> Result<()> {
        let nodes = try_join_all(cluster.nodes().map(|member| self.copy_node(member, left_out)));
        let shared = shared_volume(cluster).map(|volume| self.storage.pack(volume, SHARED, &[]));
        tokio::try_join!(nodes, try_join_all(shared)).map(drop)
    }

    async fn copy_node(&self, member: &Member, left_out: &LeftOut<'_>) -> Result<()> {
        let root = async {
            let is_secret =
                |path: &Path| left_out.credentials_in.is_some_and(|pki| is_credential(path, pki));
            let mounts = member.container.mounts.keys();
            let tar = member.node.pack_own(mounts, |path| !is_secret(path)).await?;
            self.storage.put(&root_file(member.name()), streamed(tar)).await
        };
        let volume = volume_of(&member.container)?;
        let file = volume_file(member.name());
        // What comes from a snapshot gets a baseline of its own.
        let in_var = [&left_out.in_var[..], &[BASELINES]].concat();
        tokio::try_join!(root, self.storage.pack(volume, &file, &in_var)).map(drop)
    }

    /// Reads the database of a paused node's etcd. Returns `None` if it is not in the node's
    /// volume.
    pub async fn database(&self, node: &Member, own: &Directories) -> Result<Option<Database>> {
        let Some(members) = etcd_members(own) else { return Ok(None) };
        Database::from_archive(self.storage.collect(volume_of(&node.container)?, &members).await?)
    }

    /// Stores etcd's database and the keys that signed its content, for an entry of the setup
    /// cache.
    pub async fn put_objects(&self, database: File, roots: &Roots) -> Result<()> {
        let objects = self.storage.put(OBJECTS, streamed(database));
        tokio::try_join!(objects, self.put_text(ROOTS, serde_json::to_string(roots)?)).map(drop)
    }

    async fn put_text(&self, file: &str, text: String) -> Result<()> {
        self.storage.put(file, futures::stream::iter([Ok(text.into())])).await
    }

    /// Names a copied file that holds one of these texts.
    pub async fn find(&self, cluster: &Cluster, texts: &[String]) -> Result<Option<String>> {
        let search = async |archive: String| {
            let found = self.storage.find(&archive, texts).await?;
            Result::<_>::Ok(found.map(|member| format!("{member} in {archive}")))
        };
        Ok(try_join_all(archives(cluster).map(search)).await?.into_iter().flatten().next())
    }

    /// Describes what was copied, and keeps its images on the engine.
    pub async fn describe(
        &self,
        name: &str,
        cluster: &Cluster,
        spec: &ClusterSpec,
        workloads: String,
    ) -> Result<Manifest> {
        let (version, ..) = tokio::try_join!(
            cluster.control_plane()?.node.version(),
            self.put_text(SPEC, stored::encode(spec)?),
            self.put_text(WORKLOADS, workloads),
        )?;
        let names: Vec<_> = archives(cluster).chain([SPEC, WORKLOADS].map(String::from)).collect();
        let optional = [OBJECTS, ROOTS].map(String::from);
        let files = self.storage.checksums([&names[..], &optional].concat()).await?;
        let is_whole = names.iter().all(|name| files.contains_key(name));
        ensure!(is_whole, "a file of the snapshot was not written");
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

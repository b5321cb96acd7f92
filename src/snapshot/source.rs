//! Filling a node from a snapshot, as it was or under another identity.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use futures::future::try_join_all;

use super::manifest::{OBJECTS, ROOTS, SHARED, root_file, volume_file};
use super::volume::{etcd_members, member, spool};
use super::{Snapshot, SnapshotVolume, volume_of};
use crate::base::error::{Result, WrapErr};
use crate::config::ClusterSpec;
use crate::etcd::{Checkpoint, Database, Directories};
use crate::kube::StaticPod;
use crate::node::{Node, filter_packed};
use crate::pki::Roots;
use crate::render::clone::{
    KUBELET_FILES, KUBELET_KEYS, SavedFiles, certificate_files, consults, inherits,
};
use crate::render::paths::MANIFESTS;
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
    /// The name of the saved node that fills this one.
    saved: String,
}

impl Snapshot {
    /// Opens the snapshot to fill a container that has not started from the node `saved` of its
    /// `spec`.
    pub async fn source_for(
        &self,
        spec: &ClusterSpec,
        node: &Node,
        saved: String,
    ) -> Result<Source<'_>> {
        let container = node.engine().inspect(node.id()).await?;
        let is_first = spec.control_planes().next().is_some_and(|first| first.name == saved);
        let fills_shared = is_first && self.manifest.files.contains_key(SHARED);
        let volume = volume_of(&container)?;
        let shared = shared::of(&container).filter(|_| fills_shared);
        let volumes: Vec<_> = [volume].into_iter().chain(shared).collect();
        let storage = self.open_volume(node.engine(), &volumes).await?;
        let volume = volume.to_owned();
        let shared = shared.map(str::to_owned);
        Ok(Source { snapshot: self, storage, node: node.clone(), volume, shared, saved })
    }
}

/// Returns the texts among the files of a tar archive, by their paths if it is unpacked in `root`.
fn texts(tar: &File, root: &str, is_wanted: impl Fn(&Path) -> bool) -> Result<SavedFiles> {
    let mut texts = SavedFiles::new();
    for entry in tar::Archive::new(tar).entries_with_seek()? {
        let mut entry = entry?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let path = format!("{root}/{}", name.trim_start_matches("./"));
        if entry.header().entry_type().is_file() && is_wanted(Path::new(&path)) {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            texts.extend(String::from_utf8(bytes).ok().map(|text| (path, text)));
        }
    }
    Ok(texts)
}

fn etcd_manifest() -> String {
    format!("{MANIFESTS}/etcd.yaml")
}

fn directories_among(saved: &SavedFiles) -> Result<Directories> {
    let pod = saved.get(&etcd_manifest()).map(|text| StaticPod::parse(text.as_bytes())).transpose();
    Ok(Directories::of(pod.wrap_err("cannot read etcd's saved manifest")?.as_ref()))
}

impl Source<'_> {
    async fn file(&self, name: &str) -> Result<File> {
        spool(async |sink| self.storage.get(name, sink).await).await
    }

    pub(super) async fn root(&self) -> Result<File> {
        self.file(&root_file(&self.saved)).await
    }

    pub(super) async fn copy_volumes(&self, left_out: &[&str]) -> Result<()> {
        if let Some(shared) = &self.shared {
            self.storage.unpack(SHARED, shared, &[]).await?;
        }
        self.storage.unpack(&volume_file(&self.saved), &self.volume, left_out).await
    }

    /// Gives a clone's node its original's files, except those that say who that was. Returns the ones
    /// from which it has to make its own. `certificates` is its directory of those.
    pub async fn inherit(&self, certificates: &str) -> Result<SavedFiles> {
        let mut root = self.root().await?;
        let mut saved = texts(&root, "", |path| consults(path, certificates))?;
        root.rewind()?;
        self.node.unpack(filter_packed(root, |path| inherits(path, certificates))?).await?;

        let etcd = directories_among(&saved)?;
        let keys = certificate_files(certificates);
        let read: Vec<_> = keys.iter().map(String::as_str).chain(KUBELET_FILES).collect();
        let left_out = [&read[..], &[&etcd.data, &etcd.log, KUBELET_KEYS]].concat();
        let members: Vec<_> = read.into_iter().filter_map(member).collect();
        let archive = volume_file(&self.saved);
        let (extracted, ()) = tokio::try_join!(
            self.storage.extract(&archive, &members),
            self.copy_volumes(&left_out)
        )?;
        saved.extend(texts(&extracted, "/var", |_| true)?);
        Ok(saved)
    }

    /// Returns the keys that have signed what is in the saved objects. `saved` is what `inherit`
    /// has returned.
    pub async fn roots(&self, saved: &SavedFiles, certificates: &str) -> Result<Roots> {
        if self.snapshot.manifest.files.contains_key(ROOTS) {
            return Ok(serde_json::from_reader(BufReader::new(self.file(ROOTS).await?))?);
        }
        let read = |file: String| {
            saved.get(&format!("{certificates}/{file}")).map(|text| (file, text.clone()))
        };
        Ok(Roots::files().filter_map(read).collect())
    }

    async fn directories(&self, node: &str) -> Result<Directories> {
        let manifest = [etcd_manifest().trim_start_matches('/').to_owned()];
        let extracted = self.storage.extract(&root_file(node), &manifest).await?;
        directories_among(&texts(&extracted, "", |_| true)?)
    }

    /// Returns the database of the member that is furthest ahead, with its log applied, or `None`
    /// if etcd is external or mounted. `spec` is the snapshot's.
    pub async fn database(&self, spec: &ClusterSpec) -> Result<Option<Database>> {
        let files = &self.snapshot.manifest.files;
        if files.contains_key(OBJECTS) {
            return Database::open(self.file(OBJECTS).await?).map(Some);
        }
        let read = async |node: &str| {
            let Some(members) = etcd_members(&self.directories(node).await?) else {
                return Ok(None);
            };
            Database::from_archive(self.storage.extract(&volume_file(node), &members).await?)
        };
        let members = spec.with_role(spec.etcd_role()).map(|node| node.name.as_str());
        let saved = members.filter(|node| files.contains_key(&volume_file(node)));
        Ok(Database::furthest(try_join_all(saved.map(read)).await?.into_iter().flatten()))
    }

    /// Replaces etcd's database and log in a node whose volume has been filled.
    pub(super) async fn replace_database(
        &self,
        database: File,
        checkpoint: &Checkpoint,
    ) -> Result<()> {
        let directories = self.directories(&self.saved).await?;
        let Self { storage, volume, .. } = self;
        storage.overwrite(volume, &directories.database(), database).await?;
        let Some(old) = storage.start_of_log(volume, &directories.log).await? else {
            return Ok(());
        };
        storage.replace_namesakes(volume, &directories.log, checkpoint.log(&old)?).await?;
        storage.replace_namesakes(volume, &directories.snapshots(), checkpoint.snapshot()).await
    }

    /// Checks every file of the snapshot.
    pub async fn verify(&self) -> Result<()> {
        self.snapshot.check(&self.storage, |_| true).await
    }

    pub async fn close<T>(self, result: Result<T>) -> Result<T> {
        self.storage.close(result).await
    }

    /// Closes the source of a removed node, and removes the volume that the engine kept for the
    /// source.
    pub async fn discard(self) -> Result<()> {
        self.storage.close(Ok(())).await?;
        self.node.engine().remove_volume(&self.volume).await.map(drop)
    }
}

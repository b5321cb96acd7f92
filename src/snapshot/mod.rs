//! Saved copies of whole clusters. They live on the engine, as clusters do.
//!
//! One volume holds a snapshot's files. A second, empty one has its name and carries its manifest as
//! a label. That one is made last and removed first, so a snapshot that is listed is whole.

mod archive;
mod draft;
pub mod entries;
mod manifest;
mod orphans;
mod restoration;
mod source;
pub mod transfer;
mod unfinished;
mod volume;

pub use self::draft::{Draft, LeftOut};
pub use self::manifest::Manifest;
use self::manifest::{OBJECTS, SPEC, WORKLOADS, check_name};
pub use self::orphans::{Orphans, orphans};
pub use self::restoration::Restoration;
pub use self::source::Source;
use self::volume::SnapshotVolume;
use crate::base::error::{Hint, Report, Result, WrapErr, eyre};
use crate::config::ClusterSpec;
use crate::engine::{Container, Engine, Occupant, Volume};
use crate::state::{labels, stored};

const PREFIX: &str = "kindrs-snapshot-";

#[derive(Clone)]
pub struct Snapshot {
    pub manifest: Manifest,
    /// The volume that holds the snapshot's files.
    files: String,
    /// The cluster whose deletion may remove the containers that read it.
    reader: String,
}

/// What a whole snapshot says of its cluster.
pub struct Contents {
    pub spec: ClusterSpec,
    /// The workloads that `Draft::describe` was given.
    pub workloads: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the snapshot {0:?} is damaged")]
pub struct Damaged(String, #[source] Report);

/// Returns each snapshot's name and the volume that stands for it.
async fn listed(engine: &Engine) -> Result<Vec<(String, Volume)>> {
    let named = |volume: Volume| Some((volume.name.strip_prefix(PREFIX)?.to_owned(), volume));
    Ok(engine.list_volumes(labels::SNAPSHOT).await?.into_iter().filter_map(named).collect())
}

fn label<'a>(volume: &'a Volume, label: &str) -> &'a str {
    volume.labels.get(label).map_or("", String::as_str)
}

fn taken(name: &str) -> Report {
    eyre!("there is a snapshot named {name:?} already")
        .hint(format!("choose another name, or run `kindrs delete snapshot {name}`"))
}

async fn ensure_absent(engine: &Engine, name: &str) -> Result<()> {
    check_name(name)?;
    if listed(engine).await?.iter().any(|(other, _)| other == name) {
        Err(taken(name))
    } else {
        Ok(())
    }
}

fn volume_of(node: &Container) -> Result<&str> {
    node.mounts.get("/var").and_then(Option::as_deref).ok_or_else(|| {
        eyre!("{} has its /var on the host, which a snapshot must not overwrite", node.name)
            .hint("create the cluster without a mount at /var")
    })
}

impl Snapshot {
    /// Returns the snapshots sorted by name, with an error for each that a newer kindrs made.
    pub async fn all(engine: &Engine) -> Result<Vec<Result<Self>>> {
        Ok(listed(engine).await?.iter().map(|(name, entry)| Self::read(name, entry)).collect())
    }

    pub async fn open(engine: &Engine, name: &str) -> Result<Self> {
        let entries = listed(engine).await?;
        if let Some((_, entry)) = entries.iter().find(|(other, _)| other == name) {
            return Self::read(name, entry);
        }
        let names: Vec<_> = entries.into_iter().map(|(name, _)| name).collect();
        Err(eyre!("there is no snapshot named {name:?}").hint(if names.is_empty() {
            "this engine has none; `kindrs create snapshot` or `import snapshot` makes one".into()
        } else {
            format!("this engine has {}", names.join(", "))
        }))
    }

    fn read(name: &str, entry: &Volume) -> Result<Self> {
        let manifest = Manifest::parse(label(entry, labels::SNAPSHOT).as_bytes());
        let manifest = manifest.wrap_err_with(|| format!("cannot read the snapshot {name:?}"))?;
        let files = label(entry, labels::SNAPSHOT_FILES).to_owned();
        let reader = manifest.cluster.clone();
        Ok(Self { manifest, files, reader })
    }

    /// Names the cluster that is being made from the snapshot, which need not be the saved one.
    pub fn read_for(self, cluster: &str) -> Self {
        Self { reader: cluster.to_owned(), ..self }
    }

    /// Refuses an entry of the setup cache, which lacks its cluster's keys.
    pub fn ensure_restorable(&self) -> Result<()> {
        let Manifest { name, files, .. } = &self.manifest;
        if !files.contains_key(OBJECTS) {
            return Ok(());
        }
        Err(eyre!("the snapshot {name:?} is from the setup cache, and can only be cloned")
            .hint(format!("run `kindrs create cluster --from-snapshot {name}`")))
    }

    pub fn is_in_use(&self, occupants: &[Occupant]) -> bool {
        occupants.iter().any(|occupant| occupant.volumes.contains(&self.files))
    }

    /// Names what has been removed from the engine.
    async fn missing_part(&self, engine: &Engine) -> Result<Option<String>> {
        let volumes = engine.list_volumes(labels::SNAPSHOT_VOLUME).await?;
        if volumes.iter().all(|volume| volume.name != self.files) {
            return Ok(Some("its volume".to_owned()));
        }
        for pin in self.manifest.pins() {
            if engine.inspect_image(&pin).await?.is_none() {
                return Ok(Some(format!("its image {pin}")));
            }
        }
        Ok(None)
    }

    /// Reports the snapshot as damaged. A mere failure to read it is no reason to call this.
    fn damaged(&self, cause: Report) -> Report {
        let name = &self.manifest.name;
        Report::new(Damaged(name.clone(), cause)).hint(format!(
            "remove it with `kindrs delete snapshot {name}`, then create or import it again"
        ))
    }

    async fn open_volume(&self, engine: &Engine, others: &[&str]) -> Result<SnapshotVolume> {
        // The engine would put an empty volume in the place of a missing one.
        if let Some(part) = self.missing_part(engine).await? {
            return Err(self.damaged(eyre!("{part} has been removed")));
        }
        let Self { manifest, files, reader } = self;
        SnapshotVolume::open(engine, reader, manifest.node_image()?, files, others, [].into()).await
    }

    /// Checks every file. Like `contents`, it must not be dropped while it makes its container.
    pub async fn verify(&self, engine: &Engine) -> Result<Contents> {
        self.read_checking(engine, |_| true).await
    }

    /// Checks only the small files that it reads.
    pub async fn contents(&self, engine: &Engine) -> Result<Contents> {
        self.read_checking(engine, |file| [SPEC, WORKLOADS].contains(&file)).await
    }

    async fn read_checking(
        &self,
        engine: &Engine,
        is_checked: fn(&str) -> bool,
    ) -> Result<Contents> {
        let storage = self.open_volume(engine, &[]).await?;
        let check_failure = || self.check_failure();
        let read = async {
            self.check(&storage, is_checked).await?;
            let text = async |file| {
                let mut bytes = Vec::new();
                if !self.manifest.files.contains_key(file) {
                    return Ok(None);
                }
                storage.get(file, &mut bytes).await?;
                Result::<_>::Ok(Some(String::from_utf8(bytes)?))
            };
            let (spec, workloads) =
                tokio::try_join!(text(SPEC), text(WORKLOADS)).wrap_err_with(check_failure)?;
            let spec =
                stored::decode(spec.unwrap_or_default().as_bytes()).wrap_err_with(check_failure)?;
            if spec.name.as_str() != self.manifest.cluster {
                return Err(self.damaged(eyre!("it names two clusters")));
            }
            Ok(Contents { spec, workloads })
        };
        let contents = read.await;
        storage.close(contents).await
    }

    async fn check(&self, storage: &SnapshotVolume, is_checked: fn(&str) -> bool) -> Result<()> {
        let mut part = self.manifest.clone();
        part.files.retain(|file, _| is_checked(file));
        let found = storage.checksums(part.files.keys().cloned().collect()).await;
        part.check(&found.wrap_err_with(|| self.check_failure())?)
            .map_err(|cause| self.damaged(cause))
    }

    fn check_failure(&self) -> String {
        format!("cannot check the snapshot {:?}", self.manifest.name)
    }

    /// Returns what to make a container from: its image's old name if that still holds, or else its
    /// ID.
    pub async fn image_for(&self, engine: &Engine, container: &str) -> Result<Option<String>> {
        let Some(saved) = self.manifest.images.get(container) else { return Ok(None) };
        let id = engine.inspect_image(&saved.pin).await?.map(|image| image.id);
        let named = engine.inspect_image(&saved.name).await?.map(|image| image.id);
        Ok(if named == id { Some(saved.name.clone()) } else { id })
    }
}

/// Works on a snapshot of any format. Returns whether there was one.
pub async fn delete(engine: &Engine, name: &str) -> Result<bool> {
    let entries = listed(engine).await?;
    let Some((_, entry)) = entries.iter().find(|(other, _)| other == name) else {
        return Ok(false);
    };
    let files = label(entry, labels::SNAPSHOT_FILES);
    let occupants = engine.occupants().await?;
    let uses_it = |other: &&Occupant| other.volumes.iter().any(|volume| volume == files);
    let users: Vec<_> = occupants.iter().filter(uses_it).collect();
    if users.iter().any(|user| user.running || !user.labels.contains_key(labels::HELPER)) {
        return Err(eyre!("another command is reading the snapshot {name:?}").hint("try again"));
    }
    // The engine removes a helper when it ends, but not one whose command was killed before it began.
    for helper in users {
        engine.remove(&helper.name).await?;
    }
    engine.remove_volume(&entry.name).await?;
    engine.remove_volume(files).await?;
    for pin in orphans(engine, &engine.occupants().await?).await?.images {
        if label(entry, labels::SNAPSHOT).contains(&pin) {
            engine.remove_image(&pin).await?;
        }
    }
    Ok(true)
}

//! Saved copies of whole clusters. They live on the engine, as clusters do.
//!
//! One volume holds a snapshot's files. A second, empty one has its name and carries its manifest as
//! a label. That one is made last and removed first, so a snapshot that is listed is whole.

mod archive;
mod draft;
mod manifest;
pub mod transfer;
mod vault;

use std::io::Seek;

pub use self::draft::Draft;
pub use self::manifest::Manifest;
use self::manifest::{PINS, SPEC, check_name, root_file, volume_file};
use self::vault::Vault;
use crate::config::ClusterSpec;
use crate::engine::{Container, Engine, Occupant, Volume};
use crate::error::{Hint, Report, Result, WrapErr, ensure, eyre};
use crate::image;
use crate::node::Node;
use crate::state::{labels, stored};

const PREFIX: &str = "kindrs-snapshot-";

#[derive(Clone)]
pub struct Snapshot {
    pub manifest: Manifest,
    /// The volume that holds them.
    files: String,
}

/// Each snapshot's name and the volume that stands for it.
async fn entries(engine: &Engine) -> Result<Vec<(String, Volume)>> {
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
    if entries(engine).await?.iter().any(|(other, _)| other == name) {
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
    /// Sorted by name. One that a newer kindrs made is an error of its own.
    pub async fn all(engine: &Engine) -> Result<Vec<Result<Self>>> {
        Ok(entries(engine).await?.iter().map(|(name, entry)| Self::read(name, entry)).collect())
    }

    pub async fn open(engine: &Engine, name: &str) -> Result<Self> {
        let entries = entries(engine).await?;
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
        Ok(Self { manifest, files: label(entry, labels::SNAPSHOT_FILES).to_owned() })
    }

    async fn vault(&self, engine: &Engine, others: &[&str]) -> Result<Vault> {
        // The engine would make up for a missing volume with an empty one.
        let vaults = engine.list_volumes(labels::VAULT).await?;
        ensure!(vaults.iter().any(|v| v.name == self.files), "its volume has been removed");
        for pin in self.manifest.pins() {
            ensure!(
                engine.inspect_image(&pin).await?.is_some(),
                "its image {pin} has been removed"
            );
        }
        let Self { manifest, files } = self;
        Vault::open(engine, &manifest.cluster, manifest.node_image()?, files, others).await
    }

    /// Checks every file, and returns the cluster's spec.
    pub async fn verify(&self, engine: &Engine) -> Result<ClusterSpec> {
        let verify = async {
            let vault = self.vault(engine, &[]).await?;
            let read = async {
                let found = vault.checksums(self.manifest.files.keys().cloned().collect()).await?;
                self.manifest.check(&found)?;
                let mut spec = Vec::new();
                vault.get(SPEC, &mut spec).await?;
                let spec = stored::decode(&spec)?;
                ensure!(spec.name.as_str() == self.manifest.cluster, "it names two clusters");
                Ok(spec)
            };
            let spec = read.await;
            vault.close(spec).await
        };
        let name = &self.manifest.name;
        verify.await.wrap_err_with(|| format!("the snapshot {name:?} is damaged")).hint(format!(
            "remove it with `kindrs delete snapshot {name}`, then create or import it again"
        ))
    }

    /// What to make a container from: its image's old name if that still holds, or else its ID.
    pub async fn image_for(&self, engine: &Engine, container: &str) -> Result<Option<String>> {
        let Some(saved) = self.manifest.images.get(container) else { return Ok(None) };
        let id = engine.inspect_image(&saved.pin).await?.map(|image| image.id);
        let named = engine.inspect_image(&saved.name).await?.map(|image| image.id);
        Ok(if named == id { Some(saved.name.clone()) } else { id })
    }

    /// Gives a container that has not started the saved state of its namesake.
    pub async fn fill(&self, node: &Node) -> Result<()> {
        let container = node.engine().inspect(node.id()).await?;
        let volume = volume_of(&container)?;
        let vault = self.vault(node.engine(), &[volume]).await?;
        let root = async {
            let mut spool = tokio::fs::File::from_std(tempfile::tempfile()?);
            vault.get(&root_file(node.name()), &mut spool).await?;
            let mut spool = spool.into_std().await;
            spool.rewind()?;
            node.unpack(spool).await
        };
        let file = volume_file(node.name());
        let filled = tokio::try_join!(root, vault.unpack(&file, volume));
        vault.close(filled).await.map(drop)
    }
}

/// Works on a snapshot of any format. Returns whether there was one.
pub async fn delete(engine: &Engine, name: &str) -> Result<bool> {
    let (doomed, rest): (Vec<_>, Vec<_>) =
        entries(engine).await?.into_iter().partition(|(other, _)| other == name);
    let Some((_, entry)) = doomed.first() else { return Ok(false) };
    let (files, occupants) = (label(entry, labels::SNAPSHOT_FILES), engine.occupants().await?);
    if occupants.iter().any(|other| other.volumes.iter().any(|volume| volume == files)) {
        return Err(eyre!("another command is reading the snapshot {name:?}").hint("try again"));
    }
    engine.remove_volume(&entry.name).await?;
    engine.remove_volume(files).await?;
    for pin in unused_pins(engine, &rest, &occupants).await? {
        if label(entry, labels::SNAPSHOT).contains(&pin) {
            engine.remove_image(&pin).await?;
        }
    }
    Ok(true)
}

/// The last name of an image stays while a container uses that.
async fn unused_pins(
    engine: &Engine,
    entries: &[(String, Volume)],
    occupants: &[Occupant],
) -> Result<Vec<String>> {
    let mut images = engine.list_images().await?;
    images.retain(|image| image.tags.len() > 1 || occupants.iter().all(|c| c.image_id != image.id));
    let needed = |pin: &str| entries.iter().any(|(_, e)| label(e, labels::SNAPSHOT).contains(pin));
    let tags = images.iter().flat_map(|image| &image.tags).map(|tag| image::short_name(tag));
    Ok(tags.filter(|tag| tag.starts_with(PINS) && !needed(tag)).map(str::to_owned).collect())
}

/// The volumes and the images that belong to no snapshot.
pub async fn orphans(engine: &Engine, occupants: &[Occupant]) -> Result<[Vec<String>; 2]> {
    let vaults = engine.list_volumes(labels::VAULT).await?;
    let entries = entries(engine).await?;
    let is_orphan = |name: &String| {
        entries.iter().all(|(_, entry)| label(entry, labels::SNAPSHOT_FILES) != name)
            && occupants.iter().all(|container| !container.volumes.contains(name))
    };
    let volumes = vaults.into_iter().map(|volume| volume.name).filter(is_orphan).collect();
    Ok([volumes, unused_pins(engine, &entries, occupants).await?])
}

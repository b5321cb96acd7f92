//! Clearing away what a shared machine collects.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::HumanBytes;
use jiff::Timestamp;

use super::delete;
use crate::base::error::{Hint, Result, combine, eyre};
use crate::base::os;
use crate::config::Directory;
use crate::engine::{Container, Engine, State};
use crate::pipeline::Events;
use crate::speedups::cache;
use crate::state::{Cluster, Depth, Lock, labels, observe, shared};
use crate::{image, kubeconfig, plan, snapshot};

#[derive(Clone, Copy)]
pub struct Prune<'a> {
    pub engine: &'a Engine,
    pub older_than: Option<Duration>,
    pub kubeconfig: Option<&'a Path>,
}

pub enum Item {
    Cluster {
        cluster: Box<Cluster>,
        why: String,
    },
    /// A helper container whose cluster is gone.
    Helper(Box<Container>),
    /// An entry of the setup cache.
    Setup {
        name: String,
        bytes: u64,
    },
    Volume(String),
    Image(String),
    Cache {
        path: PathBuf,
        bytes: u64,
    },
    /// A kubeconfig entry, given by its cluster's name.
    Entry(String),
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, what) = match self {
            Self::Cluster { cluster, why } => ("cluster", format!("{} ({why})", cluster.name)),
            Self::Helper(container) => ("container", container.name.clone()),
            Self::Setup { name, bytes } => ("snapshot", format!("{name} ({})", HumanBytes(*bytes))),
            Self::Volume(name) => ("volume", name.clone()),
            Self::Image(name) => ("image", name.clone()),
            Self::Cache { path, bytes } => {
                ("cache", format!("{} ({})", path.display(), HumanBytes(*bytes)))
            }
            Self::Entry(cluster) => ("kubeconfig", kubeconfig::entry_name(cluster)),
        };
        write!(f, "{kind:11}{what}")
    }
}

impl Item {
    /// Returns the item's kind and name.
    fn title(&self) -> String {
        self.to_string().split_whitespace().take(2).collect::<Vec<_>>().join(" ")
    }

    fn includes(&self, container: &str) -> bool {
        match self {
            Self::Cluster { cluster, .. } => cluster.containers().any(|own| own.name == container),
            Self::Helper(helper) => helper.name == container,
            _ => false,
        }
    }
}

impl Prune<'_> {
    /// Returns what can be pruned, in the order of removal. A cluster that a command is working on
    /// is left alone, and so is one with an unreachable engine.
    pub async fn survey(&self) -> Result<Vec<Item>> {
        let Self { engine, kubeconfig, .. } = *self;
        let mut items = Vec::new();
        let clusters = Cluster::all(engine).await?;
        let exists = |name: &String| clusters.iter().any(|cluster| cluster.name == *name);
        for cluster in
            clusters.iter().filter(|cluster| cluster.is_ours() && cluster.away.is_empty())
        {
            if let Some(why) = self.reason(cluster).await?
                && !Lock::is_held(cluster.primary_engine()?, &cluster.name).await?
            {
                items.push(Item::Cluster { cluster: cluster.clone().into(), why });
            }
        }
        for helper in engine.list_containers(labels::HELPER, None).await? {
            if let Some(name) = helper.labels.get(labels::HELPER).filter(|name| !exists(name))
            && !Lock::is_held(engine, name).await?
            && !Lock::is_one(&helper)
            // Any other that runs serves a command, and goes with that.
            && (helper.state != State::Running || helper.labels.contains_key(labels::PORT))
            {
                items.push(Item::Helper(helper.into()));
            }
        }
        let mut occupants = engine.occupants().await?;
        occupants.retain(|occupant| !items.iter().any(|item| item.includes(&occupant.name)));
        let used: Vec<_> = occupants.iter().map(|occupant| occupant.image_id.as_str()).collect();
        items.extend(image::stale(engine, &used).await?.into_iter().map(Item::Image));
        let snapshot::Orphans { volumes, images: pins } =
            snapshot::orphans(engine, &occupants).await?;
        items
            .extend(volumes.into_iter().map(Item::Volume).chain(pins.into_iter().map(Item::Image)));
        items.extend(shared::orphans(engine, &occupants).await?.into_iter().map(Item::Volume));
        let setups = snapshot::entries::all(engine)
            .await?
            .into_iter()
            .filter(|entry| !entry.is_in_use(&occupants));
        items.extend(
            setups.map(|entry| Item::Setup {
                bytes: entry.manifest.bytes(),
                name: entry.manifest.name,
            }),
        );
        let prepared = cache::entries(engine, &occupants).await?.into_iter();
        items
            .extend(prepared.filter(|entry| !entry.in_use).map(|entry| Item::Volume(entry.volume)));
        items.extend(image::downloads().map(|(path, bytes)| Item::Cache { path, bytes }));
        let entries = kubeconfig::clusters_on(kubeconfig, &engine.facts().id);
        items.extend(entries.into_iter().filter(|name| !exists(name)).map(Item::Entry));
        Ok(items)
    }

    async fn reason(&self, cluster: &Cluster) -> Result<Option<String>> {
        let now = observe(self.engine, &cluster.name, Depth::Containers).await?;
        let newest = cluster.containers().filter_map(|container| container.created).max();
        let age =
            newest.and_then(|at| Duration::try_from(Timestamp::now().duration_since(at)).ok());
        let is_gone = |Directory { path, computer }: &Directory| {
            *computer == os::computer_name() && matches!(std::fs::exists(path), Ok(false))
        };
        Ok(plan::prune::reason(&now, is_gone, age, self.older_than))
    }

    /// Removes the items that still may go, and goes on past failures.
    pub async fn clear(&self, listed: &[Item], events: &Events) -> Result<()> {
        let (clusters, others): (Vec<_>, Vec<_>) =
            listed.iter().partition(|item| matches!(item, Item::Cluster { .. }));
        let mut errors = Vec::new();
        let mut remove = async |item: &Item| match self.remove(item).await {
            Ok(true) => {}
            Ok(false) => events.notice(format!("Kept the {}: it is in use by now.", item.title())),
            Err(error) => {
                errors.push(error.wrap_err(format!("cannot remove the {}", item.title())))
            }
        };
        for item in clusters {
            remove(item).await;
        }
        // The user may have thought for a while, and a cluster that was kept needs its images.
        let is_listed = |item: &&Item| others.iter().any(|other| other.title() == item.title());
        let now = if others.is_empty() { Vec::new() } else { self.survey().await? };
        for item in now.iter().filter(is_listed) {
            remove(item).await;
        }
        combine(errors)
    }

    /// Removes an item. Returns false if it has to stay.
    async fn remove(&self, item: &Item) -> Result<bool> {
        match item {
            Item::Cluster { cluster, .. } => return self.remove_cluster(cluster).await,
            Item::Helper(container) => self.engine.remove(&container.id).await?,
            Item::Setup { name, .. } => drop(snapshot::delete(self.engine, name).await?),
            Item::Volume(name) => self.engine.remove_volume(name).await?,
            Item::Image(name) => self.engine.remove_image(name).await?,
            Item::Cache { .. } => image::clear_downloads().await?,
            Item::Entry(name) => kubeconfig::remove(self.kubeconfig, name)?,
        }
        Ok(true)
    }

    /// Takes the cluster's lock, and removes the cluster if it still qualifies.
    async fn remove_cluster(&self, listed: &Cluster) -> Result<bool> {
        let engine = self.engine;
        let name = &listed.name;
        let lock =
            match Lock::if_possible(listed.primary_engine()?, name, &listed.any_image().await?)
                .await
            {
                Err(error) if Lock::is_refusal(&error) => return Ok(false),
                taken => taken?.ok_or_else(|| {
                    eyre!("it cannot be locked")
                        .hint(format!("`kindrs delete cluster --name {name}` needs no lock"))
                })?,
            };
        let remove = async {
            let Some(now) = Cluster::find(engine, name).await? else { return Ok(true) };
            let is_known = |new: &Container| listed.containers().any(|old| old.id == new.id);
            if !now.containers().all(is_known) || self.reason(&now).await?.is_none() {
                return Ok(false);
            }
            delete::remove(engine, name, self.kubeconfig, true).await.map(|_| true)
        };
        let removed = remove.await;
        lock.release().await;
        removed
    }
}

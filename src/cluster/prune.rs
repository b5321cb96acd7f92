//! Clearing away what a shared machine collects.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{HumanBytes, HumanDuration};
use time::OffsetDateTime;

use super::delete;
use crate::engine::{Container, Engine, State};
use crate::error::{Result, WrapErr, combine, ensure};
use crate::state::{Cluster, Lock, labels};
use crate::{image, kubeconfig, snapshot};

pub enum Litter {
    Cluster {
        cluster: Cluster,
        why: String,
    },
    /// It served a cluster that has gone.
    Helper(Box<Container>),
    Volume(String),
    Image(String),
    Cache {
        path: PathBuf,
        bytes: u64,
    },
    /// By its cluster's name.
    Entry(String),
}

impl fmt::Display for Litter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, what) = match self {
            Self::Cluster { cluster, why } => ("cluster", format!("{} ({why})", cluster.name)),
            Self::Helper(container) => ("container", container.name.clone()),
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

/// In the order of removal. A cluster that a command is working on is left alone.
pub async fn survey(
    engine: &Engine,
    older_than: Option<Duration>,
    kubeconfig: Option<&Path>,
) -> Result<Vec<Litter>> {
    let mut litter = Vec::new();
    let clusters = Cluster::all(engine).await?;
    let exists = |name: &String| clusters.iter().any(|cluster| cluster.name == *name);
    for cluster in clusters.iter().filter(|cluster| cluster.is_ours()) {
        if let Some(why) = objection(cluster, older_than).await?
            && !Lock::is_held(engine, &cluster.name).await?
        {
            litter.push(Litter::Cluster { cluster: cluster.clone(), why });
        }
    }
    for helper in engine.list_containers(labels::HELPER, None).await? {
        if let Some(name) = helper.labels.get(labels::HELPER).filter(|name| !exists(name))
            && !Lock::is_held(engine, name).await?
            && !Lock::is_one(&helper)
            // Any other that runs serves a command, and goes with that.
            && (helper.state != State::Running || helper.labels.contains_key(labels::PORT))
        {
            litter.push(Litter::Helper(helper.into()));
        }
    }
    let mut occupants = engine.occupants().await?;
    occupants.retain(|occupant| !goes_with(&litter, &occupant.name));
    let used: Vec<_> = occupants.iter().map(|occupant| occupant.image_id.as_str()).collect();
    litter.extend(image::stale(engine, &used).await?.into_iter().map(Litter::Image));
    let [volumes, pins] = snapshot::orphans(engine, &occupants).await?;
    litter
        .extend(volumes.into_iter().map(Litter::Volume).chain(pins.into_iter().map(Litter::Image)));
    litter.extend(image::downloads().map(|(path, bytes)| Litter::Cache { path, bytes }));
    let entries = kubeconfig::clusters_on(kubeconfig, &engine.facts().id);
    litter.extend(entries.into_iter().filter(|name| !exists(name)).map(Litter::Entry));
    Ok(litter)
}

fn goes_with(litter: &[Litter], container: &str) -> bool {
    litter.iter().any(|item| match item {
        Litter::Cluster { cluster, .. } => cluster.containers().any(|own| own.name == container),
        Litter::Helper(helper) => helper.name == container,
        _ => false,
    })
}

async fn objection(cluster: &Cluster, older_than: Option<Duration>) -> Result<Option<String>> {
    if cluster.is_half_made().await? {
        return Ok(Some("half-made".to_owned()));
    }
    // Upgrading or growing a cluster shows that somebody still wants it.
    let newest = cluster.containers().filter_map(|container| container.created).max();
    let age = newest.and_then(|at| Duration::try_from(OffsetDateTime::now_utc() - at).ok());
    let age = age.filter(|age| older_than.is_some_and(|limit| *age > limit));
    Ok(age.map(|age| format!("{} old", HumanDuration(age))))
}

/// Goes on past failures. The user may have thought for a while, so everything is looked at again.
pub async fn clear(engine: &Engine, litter: &[Litter], kubeconfig: Option<&Path>) -> Result<()> {
    let mut errors = Vec::new();
    for item in litter {
        let what = item.to_string().split_whitespace().take(2).collect::<Vec<_>>().join(" ");
        let removed = remove(engine, item, kubeconfig).await;
        errors.extend(removed.wrap_err_with(|| format!("cannot remove the {what}")).err());
    }
    combine(errors)
}

async fn remove(engine: &Engine, item: &Litter, kubeconfig: Option<&Path>) -> Result<()> {
    match item {
        Litter::Cluster { cluster, .. } => {
            let Some(now) = Cluster::find(engine, &cluster.name).await? else { return Ok(()) };
            let known = |new: &Container| cluster.containers().any(|old| old.id == new.id);
            ensure!(now.containers().all(known), "it has changed since it was listed");
            delete::delete(engine, &cluster.name, kubeconfig).await.map(drop)
        }
        Litter::Helper(container) => engine.remove(&container.id).await,
        Litter::Volume(name) => engine.remove_volume(name).await,
        Litter::Image(name) => engine.remove_image(name).await,
        Litter::Cache { .. } => image::clear_downloads().await,
        Litter::Entry(name) => match Cluster::find(engine, name).await? {
            Some(_) => Ok(()),
            None => kubeconfig::remove(kubeconfig, name),
        },
    }
}

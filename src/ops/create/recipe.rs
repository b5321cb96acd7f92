//! Choosing how a new cluster gets its contents.

use std::cell::Cell;
use std::path::PathBuf;

use futures::future::OptionFuture;

use super::cluster::{Origin, make};
use super::rollback::OnFailure;
use crate::base::error::{self, Result, WrapErr};
use crate::clone::Original;
use crate::config::setup::Setup;
use crate::config::{ClusterSpec, Loaded};
use crate::ops::baseline;
use crate::ops::transaction::{self, Request};
use crate::ops::{delete, snapshots};
use crate::plan::Step;
use crate::reset::Extent;
use crate::setup::{self, Slot, Start, ensure_tags_unmoved};
use crate::snapshot::Snapshot;
use crate::state::Cluster;
use crate::tasks::create::Outcome;
use crate::tasks::lifecycle::settle;
use crate::{render, speedups};

pub enum Recipe {
    Config {
        spec: Box<ClusterSpec>,
        setup: Setup,
        cache: CacheChoice,
    },
    /// Clones the snapshot with this name.
    Snapshot(String),
}

/// What the command line says of the setup cache.
#[derive(Clone, Debug, Default)]
pub struct CacheChoice {
    pub is_wanted: bool,
    /// Where entries are also kept as files. This asks for the cache too.
    pub directory: Option<PathBuf>,
}

impl Recipe {
    pub fn of(Loaded { spec, setup, .. }: Loaded, cache: CacheChoice) -> Self {
        Self::Config { spec: spec.into(), setup, cache }
    }
}

/// An error leaves no cluster, unless `on_failure` says so.
pub async fn create(
    request: &Request<'_>,
    recipe: Recipe,
    on_failure: OnFailure<'_>,
) -> Result<Outcome> {
    let is_empty = matches!(&recipe, Recipe::Config { setup, .. } if setup.steps.is_empty());
    let outcome = match recipe {
        Recipe::Config { spec, setup, cache } => {
            Box::pin(by_setup(request, *spec, &setup, &cache, on_failure)).await?
        }
        Recipe::Snapshot(name) => Box::pin(from_snapshot(request, &name, on_failure)).await?,
    };
    if let Outcome::Ready(_) = outcome {
        baseline::take_first(request, if is_empty { Extent::Empty } else { Extent::Any }).await;
    }
    Ok(outcome)
}

/// Carries out a plan's `Step::CreateCluster`, which takes a transaction of its own.
pub async fn if_planned(request: &Request<'_>, steps: &[Step]) -> Result<()> {
    let Some(Step::CreateCluster(spec)) = steps.last() else { return Ok(()) };
    let recipe = Recipe::Config {
        spec: spec.clone(),
        setup: Setup::default(),
        cache: CacheChoice::default(),
    };
    create(request, recipe, OnFailure::default()).await?.into_result().map(drop)
}

async fn from_snapshot(
    request: &Request<'_>,
    name: &str,
    on_failure: OnFailure<'_>,
) -> Result<Outcome> {
    let engine = request.engine;
    let snapshot = Snapshot::open(engine, name).await?.read_for(request.name);
    Cluster::ensure_absent(engine, request.name).await?;
    let saved = snapshot.contents(engine).await?;
    render::clone::check(&saved.spec)
        .wrap_err_with(|| format!("cannot clone the snapshot {name:?}"))?;
    let origin = Origin::Clone(Original { snapshot: &snapshot, spec: &saved.spec });
    let outcome =
        Box::pin(make(request, saved.spec.for_clone(request.name)?, origin, on_failure)).await?;
    let workloads = async {
        let waited = settle::await_workloads(&request.env(), &saved).await;
        waited.map_err(|error| transaction::kept(error, request.name))
    };
    Ok(outcome.then(workloads).await)
}

async fn by_setup(
    request: &Request<'_>,
    spec: ClusterSpec,
    setup: &Setup,
    cache: &CacheChoice,
    on_failure: OnFailure<'_>,
) -> Result<Outcome> {
    let uses_cache = request.env().uses_cache;
    let wants_cache =
        cache.is_wanted || cache.directory.is_some() || (setup.is_cached && uses_cache);
    if setup.steps.is_empty() {
        if wants_cache {
            request.executor.events.warn("the config has no `setup`, so there is nothing to cache");
        }
        return Box::pin(make(request, spec, Origin::Empty, on_failure)).await;
    }
    // Steps need a usable cluster.
    let request = &Request { wait: request.wait.filter(|wait| !wait.is_zero()), ..*request };
    let env = &request.env();
    Cluster::ensure_absent(request.engine, request.name).await?;
    let inputs = setup::survey(env, setup).await?;
    let slot =
        wants_cache.then(|| Slot::new(env, cache.directory.as_deref(), &spec, setup, &inputs));
    let slot = OptionFuture::from(slot).await.transpose()?.flatten();
    let cached = OptionFuture::from(slot.as_ref().map(|slot| from_cache(request, &spec, slot)));
    let (outcome, start) = match cached.await.transpose()?.flatten() {
        Some(outcome) => (outcome, Start::Cached),
        None => {
            let loaded = &Cell::new(false);
            let origin = Origin::Setup { images: &setup.leading_images(), loaded };
            let outcome = Box::pin(make(request, spec, origin, on_failure)).await?;
            (outcome, Start::Preloaded(if loaded.get() { setup.leading_steps() } else { 0 }))
        }
    };
    // A short --wait is not meant for the wait after saving.
    let patient = Request { wait: None, ..*request };
    let save = async |name: &str, key: &str| snapshots::save(&patient, name, Some(key)).await;
    let install = Box::pin(setup::install(env, setup, &inputs, start, slot.as_ref(), save));
    Ok(outcome.then(speedups::during_setup(env, install)).await)
}

/// Returns `None` if there is no entry, or if it does not give a working, current cluster.
async fn from_cache(
    request: &Request<'_>,
    spec: &ClusterSpec,
    slot: &Slot<'_>,
) -> Result<Option<Outcome>> {
    let Some((snapshot, saved)) = slot.open().await? else { return Ok(None) };
    let env = request.env();
    let name = &snapshot.manifest.name;
    let origin = Origin::Clone(Original { snapshot: &snapshot, spec: &saved.spec });
    let outcome = match Box::pin(make(request, spec.clone(), origin, OnFailure::default())).await {
        Err(error) => return slot.give_up(error).await.map(|()| None),
        // The kubeconfig is at fault.
        Ok(Outcome::Incomplete(error)) => {
            return Ok(Some(Outcome::Incomplete(error)));
        }
        Ok(outcome) => outcome,
    };
    let is_stale = Cell::new(false);
    let check = async {
        let tags = error::unless_interrupted(&env.executor.interrupt, ensure_tags_unmoved(&env));
        tags.await.inspect_err(|_| is_stale.set(true))?;
        settle::await_workloads(&env, &saved).await
    };
    match outcome.then(check).await {
        Outcome::WaitExpired(error) | Outcome::Incomplete(error)
            if !env.executor.interrupt.is_cancelled() =>
        {
            slot.give_up(error.wrap_err(format!("cannot use {name}"))).await?;
            // A short --wait or a registry that is down proves nothing, until the setup works without it.
            if request.wait.is_none() && !is_stale.get() {
                slot.evict().await?;
            }
            delete::delete(request.engine, request.name, request.kubeconfig).await.map(|_| None)
        }
        outcome => {
            env.events().notice(format!("Found the setup in the cache, as {name}."));
            Ok(Some(outcome))
        }
    }
}

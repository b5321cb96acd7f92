//! Creating a cluster with everything in it: by its setup, from the setup cache, or as a clone.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::OnceLock;

use futures::future::OptionFuture;

use super::create::{self, NoKubeconfig, OnFailure};
use super::delete;
use super::setup::{self, OwnKubeconfig};
use super::setup_cache::Slot;
use super::transaction::{self, Request};
use crate::base::error::{self, Report, Result, WrapErr};
use crate::config::setup::{Setup, SetupStep};
use crate::config::{ClusterSpec, Loaded};
use crate::pipeline::Timings;
use crate::plan::setup::{Inputs, Ledger, Record, first_uncached};
use crate::render;
use crate::setup::{Installer, ensure_tags_unmoved, recorded, survey};
use crate::snapshot::{Contents, Snapshot};
use crate::state::Cluster;
use crate::tasks::bootstrap::{Created, Origin, Original};
use crate::tasks::lifecycle::settle;

pub enum Recipe {
    Config {
        spec: Box<ClusterSpec>,
        setup: Setup,
        cache: CacheChoice,
    },
    /// By its name.
    Snapshot(String),
}

/// What the command line says of the setup cache.
#[derive(Clone, Debug, Default)]
pub struct CacheChoice {
    pub is_wanted: bool,
    /// Where entries are also kept as files. This asks for the cache too.
    pub directory: Option<PathBuf>,
}

/// In every case, the cluster exists.
pub enum Outcome {
    Ready(Timings),
    /// Nothing else was left to do.
    WaitExpired(Report),
    Incomplete(Report),
}

impl Recipe {
    pub fn of(Loaded { spec, setup, .. }: Loaded, cache: CacheChoice) -> Self {
        Self::Config { spec: spec.into(), setup, cache }
    }
}

impl Outcome {
    pub fn into_result(self) -> Result<Timings> {
        match self {
            Self::Ready(timings) => Ok(timings),
            Self::WaitExpired(error) | Self::Incomplete(error) => Err(error),
        }
    }

    /// Goes on with `work` in a cluster that has become usable.
    async fn then(self, work: impl Future<Output = Result<()>>) -> Self {
        match self {
            Self::Ready(timings) => {
                Box::pin(work).await.map_or_else(Self::Incomplete, |()| Self::Ready(timings))
            }
            Self::WaitExpired(error) | Self::Incomplete(error) => Self::Incomplete(error),
        }
    }
}

/// An error leaves no cluster, unless `on_failure` says so.
pub async fn prepare(
    request: &Request<'_>,
    recipe: Recipe,
    on_failure: OnFailure<'_>,
) -> Result<Outcome> {
    match recipe {
        Recipe::Config { spec, setup, cache } => {
            Box::pin(by_setup(request, *spec, &setup, &cache, on_failure)).await
        }
        Recipe::Snapshot(name) => {
            let engine = request.engine;
            let snapshot = Snapshot::open(engine, &name).await?.read_for(request.name);
            Cluster::ensure_absent(engine, request.name).await?;
            let saved = snapshot.contents(engine).await?;
            render::clone::check(&saved.spec)
                .wrap_err_with(|| format!("cannot clone the snapshot {name:?}"))?;
            Box::pin(clone(
                request,
                saved.spec.for_clone(request.name)?,
                &snapshot,
                &saved,
                on_failure,
            ))
            .await
        }
    }
}

async fn by_setup(
    request: &Request<'_>,
    spec: ClusterSpec,
    setup: &Setup,
    cache: &CacheChoice,
    on_failure: OnFailure<'_>,
) -> Result<Outcome> {
    let (env, events) = (request.env(), &request.executor.events);
    let wants_cache =
        cache.is_wanted || cache.directory.is_some() || (setup.is_cached && env.uses_cache);
    if setup.steps.is_empty() {
        if wants_cache {
            events.warn("the config has no `setup`, so there is nothing to cache");
        }
        return create(request, spec, Origin::Empty, on_failure).await;
    }
    // Steps need a usable cluster.
    let request = &Request { wait: request.wait.filter(|wait| !wait.is_zero()), ..*request };
    Cluster::ensure_absent(request.engine, request.name).await?;
    let inputs = survey(&env, setup).await?;
    let slot = match wants_cache {
        true if spec.spans_engines() => {
            events.warn("the setup cache does not work across `engines`, so every step runs");
            None
        }
        true => slot(request, &spec, setup, &inputs, cache).await?,
        false => None,
    };
    let cached = OptionFuture::from(slot.as_ref().map(|slot| from_cache(request, &spec, slot)));
    let cached = cached.await.transpose()?.flatten();
    let is_hit = cached.is_some();
    let (images, loaded) = (&setup.leading_images(), &OnceLock::new());
    let outcome = match cached {
        Some(outcome) => outcome,
        None => create(request, spec, Origin::Setup { images, loaded }, on_failure).await?,
    };
    let preloaded = loaded.get().map_or(0, |()| setup.leading_steps());
    let rest = async {
        let finished = finish(request, setup, &inputs, preloaded, slot.as_ref(), is_hit).await;
        finished.map_err(|error| setup::kept(error, request.name))
    };
    Ok(outcome.then(rest).await)
}

async fn slot<'a>(
    request: &Request<'a>,
    spec: &ClusterSpec,
    setup: &Setup,
    inputs: &[Inputs],
    cache: &'a CacheChoice,
) -> Result<Option<Slot<'a>>> {
    let uncached = first_uncached(setup.steps.iter().map(|step| &step.action), inputs);
    if let Some((index, why)) = &uncached {
        let (step, events) = (&setup.steps[*index], &request.executor.events);
        events.notice(format!("The cache cannot stand for {step} or any later step: {why}."));
    }
    let known = uncached.map_or(inputs.len(), |(index, _)| index);
    if known == 0 {
        return Ok(None);
    }
    Slot::new(request, cache.directory.as_deref(), spec, &inputs[..known]).await
}

/// None is a miss, which an entry that does not give a working, current cluster is too.
async fn from_cache(
    request: &Request<'_>,
    spec: &ClusterSpec,
    slot: &Slot<'_>,
) -> Result<Option<Outcome>> {
    let Some((snapshot, saved)) = slot.open().await? else { return Ok(None) };
    let (env, name) = (request.env(), &snapshot.manifest.name);
    let origin = Origin::Clone(Original { snapshot: &snapshot, spec: &saved.spec });
    let outcome = match create(request, spec.clone(), origin, OnFailure::default()).await {
        Err(error) => return slot.give_up(error).await.map(|()| None),
        // The kubeconfig is at fault.
        Ok(Outcome::Incomplete(error)) if error::is::<NoKubeconfig>(&error) => {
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

/// Runs the steps that the cache has not stood for, and gives it those that it can.
async fn finish(
    request: &Request<'_>,
    setup: &Setup,
    inputs: &[Inputs],
    preloaded: usize,
    slot: Option<&Slot<'_>>,
    is_hit: bool,
) -> Result<()> {
    let env = request.env();
    let kubeconfig = OwnKubeconfig::write(&env).await?;
    let record = if is_hit { recorded(&env).await? } else { Record::default() };
    let ledger = Ledger::new(record, inputs, false);
    let mut installer = Installer::new(&env, setup, ledger, &kubeconfig.path).await?;
    installer.preloaded = &inputs[..preloaded];
    let announce = |step: &SetupStep| {
        env.events().notice(format!(
            "Setup step {} of {}: {}",
            step.number,
            setup.steps.len(),
            step.action
        ));
        Ok(())
    };
    let cached = slot.map_or(0, |slot| slot.inputs.len());
    installer.cached = cached;
    match slot {
        Some(slot) if is_hit => {
            installer.skip(&slot.inputs);
            slot.complete().await?;
        }
        Some(slot) => slot.save(Box::pin(installer.run_for_cache(cached, announce)).await?).await?,
        None => {}
    }
    installer.run(cached..setup.steps.len(), announce).await.map(drop)
}

async fn clone(
    request: &Request<'_>,
    spec: ClusterSpec,
    snapshot: &Snapshot,
    saved: &Contents,
    on_failure: OnFailure<'_>,
) -> Result<Outcome> {
    let origin = Origin::Clone(Original { snapshot, spec: &saved.spec });
    let workloads = async {
        settle::await_workloads(&request.env(), saved)
            .await
            .map_err(|error| transaction::kept(error, request.name))
    };
    Ok(create(request, spec, origin, on_failure).await?.then(workloads).await)
}

async fn create(
    request: &Request<'_>,
    spec: ClusterSpec,
    origin: Origin<'_>,
    on_failure: OnFailure<'_>,
) -> Result<Outcome> {
    match Box::pin(create::create(request, spec, origin, on_failure)).await {
        Ok(Created::Usable(timings)) => Ok(Outcome::Ready(timings)),
        Ok(Created::WaitExpired(error)) => Ok(Outcome::WaitExpired(error)),
        Err(error) if error::is::<NoKubeconfig>(&error) => Ok(Outcome::Incomplete(error)),
        Err(error) => Err(error),
    }
}

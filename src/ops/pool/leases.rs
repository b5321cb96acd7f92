//! Taking a clean cluster from a pool, and giving it back clean.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::keeper::{Claim, Pool};
use crate::base::error::{Hint, Result, WrapErr, eyre, message, unless_interrupted, with_cleanup};
use crate::base::verbose;
use crate::config::{Delay, Timer, Timers};
use crate::engine::{Engine, State};
use crate::ops::create::{CacheChoice, OnFailure, Recipe, create};
use crate::ops::owned::Owned;
use crate::ops::transaction::Request;
use crate::ops::{delete, reset, sleep};
use crate::pipeline::Executor;
use crate::provision::access;
use crate::setup;
use crate::state::watcher::Settings;
use crate::state::{Cluster, Group, Member};

/// How long a cluster waits for its next lease before it sleeps.
const SLEEP_SECS: u64 = 30;

pub struct Lease {
    pub cluster: Owned,
    pub pool: Pool,
    claim: Mutex<Claim>,
}

/// What a holder leaves with a cluster that it has reset.
#[derive(Serialize, Deserialize)]
struct Note {
    fingerprint: String,
    kubeconfig: String,
}

/// Returns a text that changes when a container stops, starts or goes.
fn fingerprint(engine: &Engine, cluster: &Cluster) -> String {
    // A sleep pauses the load balancer.
    let state = |member: &Member| match member.group {
        Group::LoadBalancer if member.is_up() => State::Running,
        _ => member.container.state,
    };
    let containers = cluster
        .all_members()
        .map(|one| format!("{} {} {:?} ", one.container.id, state(one), one.container.started));
    // The kubeconfig has the name by which this computer knows the engine.
    containers.chain(engine.remote_host().map(String::from)).collect()
}

impl Lease {
    /// Waits for a free cluster. Returns `None` if the pool has ended.
    pub async fn take(
        engine: &Engine,
        executor: &Executor,
        pool: &Pool,
        limit: Duration,
    ) -> Result<Option<Self>> {
        Self::take_among(engine, executor, pool, 1..=pool.settings.size, limit).await
    }

    pub(super) async fn take_among(
        engine: &Engine,
        executor: &Executor,
        pool: &Pool,
        numbers: RangeInclusive<usize>,
        limit: Duration,
    ) -> Result<Option<Self>> {
        let Some(pool) = pool.clone().running().await? else { return Ok(None) };
        let claim = async {
            tokio::time::timeout(limit, pool.claim(numbers)).await.unwrap_or_else(|_| {
                Err(eyre!(
                    "all clusters of the pool {:?} are still leased after {limit:?}",
                    pool.name
                )
                .hint("give the pool a larger size, or end the tests that hold them"))
            })
        };
        let Some((claim, name, note)) = unless_interrupted(&executor.interrupt, claim).await?
        else {
            return Ok(None);
        };
        let this = Self { cluster: Owned::new(name)?, pool, claim: claim.into() };
        let found = Cluster::find(engine, &this.cluster.name).await?;
        let is_current = |note: &Note| {
            found.as_ref().is_some_and(|found| note.fingerprint == fingerprint(engine, found))
        };
        let note = match serde_json::from_str(&note).ok().filter(is_current) {
            Some(note) => note,
            None => Box::pin(this.make_clean(engine, executor)).await?,
        };
        std::fs::write(&this.cluster.kubeconfig.path, note.kubeconfig)
            .wrap_err("cannot write a kubeconfig")?;
        Ok(Some(this))
    }

    /// Resets the cluster, or replaces it, and frees it.
    pub async fn give_back(&self, engine: &Engine, executor: &Executor) -> Result<()> {
        let has_ended =
            async || Result::<_>::Ok(engine.find(self.pool.keeper.id()).await?.is_none());
        if has_ended().await? {
            return self.delete(engine).await;
        }
        let note = Box::pin(self.make_clean(engine, executor)).await?;
        // After a restart of the engine, the pool is still there, and its next lease finds the cluster.
        if !self.claim.lock().await.release(&serde_json::to_string(&note)?).await?
            && has_ended().await?
        {
            self.delete(engine).await?;
        }
        Ok(())
    }

    async fn make_clean(&self, engine: &Engine, executor: &Executor) -> Result<Note> {
        let name = &self.cluster.name;
        let nowhere = self.cluster.nowhere();
        let request =
            &Request { keeps_logs: true, ..Request::new(engine, executor, name, Some(&nowhere)) };
        let needs_making = match Cluster::find(engine, name).await? {
            None => true,
            Some(_) => match reset::reset(request, false).await {
                Err(error) if executor.interrupt.is_cancelled() => return Err(error),
                Err(error) => {
                    executor
                        .events
                        .notice(format!("Replacing a cluster of the pool: {}", message(&error)));
                    self.delete(engine).await.map(|()| true)?
                }
                Ok(_) => false,
            },
        };
        if needs_making && let Err(error) = Box::pin(self.make(request)).await {
            return with_cleanup(Err(error), self.delete(engine).await);
        }
        let cluster = Cluster::open(engine, name).await?;
        let kubeconfig = access::entry(&cluster, false).await?.to_yaml()?;
        Ok(Note { fingerprint: fingerprint(engine, &cluster), kubeconfig })
    }

    async fn make(&self, request: &Request<'_>) -> Result<()> {
        let Pool { name: pool, settings, .. } = &self.pool;
        let spec = self.pool.spec().await?;
        let written = spec.provenance.as_ref().and_then(|provenance| provenance.setup.as_ref());
        let setup = written.map(|written| written.read()).transpose()?.unwrap_or_default();
        let env = &request.env();
        if setup::digest(env, &spec, &setup::survey(env, &setup).await?).await? != settings.digest {
            return Err(eyre!("an image or a file of the pool {pool:?} has changed, so a new cluster would differ from the others")
                .hint(format!("run `kindrs pool delete {pool}`, and create it again")));
        }
        request.executor.events.notice(format!("Creating cluster {:?} ...", request.name));
        let cache = CacheChoice { is_wanted: settings.uses_setup_cache, directory: None };
        let recipe = Recipe::Config { spec: spec.for_clone(request.name)?.into(), setup, cache };
        let outcome = create(request, recipe, OnFailure::default()).await?;
        // Its hints speak of a cluster that is kept.
        outcome.into_result().map_err(|error| eyre!(message(&error)))?;
        // A cluster without a baseline would be replaced after every test.
        reset::reset(request, false).await?;
        // A pool works without sleep, as in a test program that has no kindrs to copy.
        if let Err(error) = self.let_sleep(request).await {
            tracing::debug!(target: verbose::STEPS, "it will not sleep: {}", message(&error));
        }
        Ok(())
    }

    async fn let_sleep(&self, request: &Request<'_>) -> Result<()> {
        let mut timers = Timers::default();
        timers.set(Timer::SleepAfter, Delay(Some(SLEEP_SECS)), true);
        let lease = Some((self.pool.keeper.id().to_string(), self.pool.lock_file(request.name)));
        let cluster = Cluster::open(request.engine, request.name).await?;
        sleep::post(&cluster, &Settings { timers, lease }).await.map(drop)
    }

    async fn delete(&self, engine: &Engine) -> Result<()> {
        delete::delete(engine, &self.cluster.name, Some(&self.cluster.nowhere())).await.map(drop)
    }
}

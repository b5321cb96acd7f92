//! Making, finding and deleting pools.

use std::path::Path;
use std::time::Duration;

use futures::future::{LocalBoxFuture, join_all};
use sha2::{Digest, Sha256};

use super::keeper::{Pool, Settings};
use super::leases::Lease;
use crate::base::deadline;
use crate::base::error::{Hint, Result, all_ok, eyre, with_cleanup};
use crate::config::{ClusterName, Loaded};
use crate::engine::Engine;
use crate::ops::transaction::Request;
use crate::pipeline::Executor;
use crate::{image, ops, setup};

/// How long a lease waits for a free cluster by default.
pub const WAIT_SECS: u64 = 30 * 60;
const TTL: Duration = Duration::from_secs(30 * 60);
/// No later run of the tests can use a pool that belongs to one.
const TTL_OF_ONE_RUN: Duration = Duration::from_secs(60);

/// Reads a pool's config.
pub type Load<'a> = dyn Fn() -> LocalBoxFuture<'a, Result<Loaded>> + 'a;

/// What a pool is to be like, besides its config.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    /// Without a name, all who ask for the same get the same pool.
    pub name: Option<String>,
    pub size: Option<usize>,
    pub ttl: Option<Duration>,
    pub uses_setup_cache: bool,
    /// Names one run of a test suite. A setup whose inputs are not all known is shared only within that.
    pub run: Option<String>,
}

/// Returns the pool, and whether it is new. It makes no cluster.
async fn ensure(
    engine: &Engine,
    executor: &Executor,
    loaded: &Loaded,
    wishes: &Wishes,
) -> Result<(Pool, bool)> {
    let Loaded { spec, setup, .. } = loaded;
    if spec.spans_engines() {
        return Err(
            eyre!("a pool's clusters are on one engine").hint("leave `engines` out of the config")
        );
    }
    let env = &Request::new(engine, executor, spec.name.as_str(), None).env();
    let inputs = setup::survey(env, setup).await?;
    let digest = setup::digest(env, spec, &inputs).await?;
    let cores = std::thread::available_parallelism().map_or(2, usize::from);
    let size = wishes.size.unwrap_or(cores.clamp(2, 8));
    let is_for_one_run = wishes.name.is_none()
        && inputs.iter().any(|one| one.unknown.is_some() || one.digest.is_none());
    let name = wishes.name.clone().unwrap_or_else(|| {
        let run = is_for_one_run.then(|| wishes.run.clone().unwrap_or_else(|| env.run.clone()));
        let key = Sha256::digest(format!("{digest} {size} {:?} {run:?}", wishes.ttl));
        format!("tests-{}", hex::encode(&key[..5]))
    });
    ClusterName::new(&name).hint("a pool's name begins those of its clusters")?;
    let settings = Settings {
        size,
        ttl_seconds: wishes
            .ttl
            .unwrap_or(if is_for_one_run { TTL_OF_ONE_RUN } else { TTL })
            .as_secs(),
        prefix: format!("{name}-{:04x}-", rand::random::<u16>()),
        digest,
        uses_setup_cache: wishes.uses_setup_cache,
    };
    spec.for_clone(&format!("{}{size}", settings.prefix))
        .hint("choose a shorter name for the pool")?;
    for _ in 0..10 {
        if let Some(pool) = Pool::find(engine, &name).await? {
            return Ok((pool, false));
        }
        let named = spec.nodes.first().and_then(|node| node.image.as_deref());
        let image = image::ensure_node(engine, named, &spec.extras, &image::silent()).await?;
        if let Some(pool) = Pool::start(engine, &name, &settings, image, spec).await? {
            return Ok((pool, true));
        }
        // The engine takes a container's name before it lists the container.
        tokio::time::sleep(deadline::secs(1) / 2).await;
    }
    Err(eyre!("another command is making the pool {name:?}").hint("try again"))
}

/// Makes a pool and all of its clusters. A failure leaves nothing.
pub async fn create(
    engine: &Engine,
    executor: &Executor,
    loaded: &Loaded,
    wishes: &Wishes,
) -> Result<Pool> {
    let (pool, is_new) = ensure(engine, executor, loaded, wishes).await?;
    let name = &pool.name;
    if !is_new {
        return Err(eyre!("there is a pool named {name:?} already")
            .hint(format!("choose another name, or run `kindrs pool delete {name}`")));
    }
    // In turn, as a later one may take the first one's setup from the cache.
    let fill = async {
        for number in 1..=pool.settings.size {
            let lease =
                Lease::take_among(engine, executor, &pool, number..=number, deadline::secs(600))
                    .await?;
            lease
                .ok_or_else(|| eyre!("the pool {name:?} was deleted"))?
                .give_back(engine, executor)
                .await?;
        }
        Ok(())
    };
    match fill.await {
        Err(error) => with_cleanup(Err(error), delete(engine, name, None).await.map(drop)),
        Ok(()) => Ok(pool),
    }
}

/// Leases a cluster of the named pool if that exists. Otherwise `load` gives a config, from which the
/// pool is found or made; without one, a missing pool is an error.
pub async fn lease(
    engine: &Engine,
    executor: &Executor,
    wishes: &Wishes,
    load: Option<&Load<'_>>,
    limit: Duration,
) -> Result<Lease> {
    // A pool may expire just as it is asked.
    let end = tokio::time::Instant::now() + deadline::secs(120);
    loop {
        let known = match (&wishes.name, &load) {
            (Some(name), None) => Some(Pool::open(engine, name).await?),
            (Some(name), Some(_)) => Pool::find(engine, name).await?,
            (None, _) => None,
        };
        let pool = match (known, &load) {
            (Some(pool), _) => pool,
            (None, Some(load)) => {
                Box::pin(ensure(engine, executor, &load().await?, wishes)).await?.0
            }
            (None, None) => return Err(eyre!("no pool was named")),
        };
        if let Some(lease) = Box::pin(Lease::take(engine, executor, &pool, limit)).await? {
            return Ok(lease);
        }
        if tokio::time::Instant::now() > end {
            let name = pool.name;
            return Err(eyre!("the pool {name:?} is being deleted")
                .hint(format!("`kindrs pool delete {name}` finishes that")));
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Deletes a pool's clusters, leased or not, and then the pool. Returns whether there was one.
pub async fn delete(engine: &Engine, name: &str, kubeconfig: Option<&Path>) -> Result<bool> {
    let Some(pool) = Pool::find(engine, name).await? else { return Ok(false) };
    pool.close().await?;
    let one = async |cluster: String| ops::delete::delete(engine, &cluster, kubeconfig).await;
    all_ok(join_all(pool.settings.clusters().map(one)).await)?;
    engine.remove(&pool.container.id).await.map(|()| true)
}

pub async fn has_member(engine: &Engine, cluster: &str) -> Result<bool> {
    Ok(Pool::all(engine)
        .await?
        .iter()
        .any(|pool| pool.settings.clusters().any(|name| name == cluster)))
}

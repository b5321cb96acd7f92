//! Clean clusters that tests share, also across processes.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::builder::Builder;
use super::cluster::{Cluster, Holder};
use super::error::Error;
use super::job::Job;
use crate::base::deadline;
use crate::base::error::{Hint, eyre};
use crate::ops::engines::for_engine;
use crate::ops::pool::{self, Wishes};

/// Clusters that tests lease one at a time. All processes that describe the same clusters share one pool.
///
/// It makes a cluster when none is free, up to its size, and removes itself once it has been unused for its
/// [`ttl`](Self::ttl).
#[derive(Clone, Debug)]
#[must_use]
pub struct Pool {
    /// `None` for a pool that `kindrs pool create` has made.
    builder: Option<Builder>,
    wishes: Wishes,
    /// The name that the first lease has found, which spares later ones the reading of the config.
    found: Arc<OnceLock<String>>,
}

impl Builder {
    /// Returns the pool of such clusters. Nothing is made before the first lease.
    pub fn pool(self) -> Pool {
        // nextest gives each test a process of its own.
        let run =
            std::env::var("NEXTEST_RUN_ID").unwrap_or_else(|_| std::process::id().to_string());
        let wishes =
            Wishes { uses_setup_cache: self.cache.is_wanted, run: Some(run), ..Wishes::default() };
        Pool { builder: Some(self), wishes, found: Arc::default() }
    }
}

impl Pool {
    /// Returns a pool that `kindrs pool create` has made.
    pub fn named(name: impl Into<String>) -> Self {
        Self { builder: None, wishes: Wishes::default(), found: Arc::new(name.into().into()) }
    }

    /// Sets the most clusters that it makes. The default is one for each core, from 2 to 8.
    pub fn size(mut self, size: usize) -> Self {
        self.wishes.size = Some(size.max(1));
        self
    }

    /// Sets how long after its last lease it removes itself. The default is 30 minutes.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.wishes.ttl = Some(ttl);
        self
    }

    /// Waits for a clean cluster. Dropping that gives it back.
    pub async fn lease(&self) -> Result<Cluster, Error> {
        let Self { builder, wishes, found } = self.clone();
        if builder
            .as_ref()
            .is_some_and(|builder| builder.is_clone() || builder.cache.directory.is_some())
        {
            return Err(Error::of(
                eyre!("a pool makes its clusters from a config")
                    .hint("leave out `from_snapshot` and `cache_dir`"),
            ));
        }
        let job = Job::start_lasting(async move |engine, executor, background| {
            let wishes = Wishes { name: found.get().cloned(), ..wishes };
            let load: &pool::Load<'_> = &|| {
                Box::pin(async {
                    for_engine(builder.clone().unwrap_or_default().load()?, &engine).await
                })
            };
            let load = builder.is_some().then_some(load);
            let lease =
                pool::lease(&engine, &executor, &wishes, load, deadline::secs(pool::WAIT_SECS))
                    .await?;
            found.get_or_init(|| lease.pool.name.clone());
            let logs = builder.as_ref().and_then(|builder| builder.logs.clone());
            Ok(Cluster::new(Holder::Lease(lease.into()), logs, background))
        });
        job.finish().await
    }
}

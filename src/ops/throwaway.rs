//! A cluster that lasts for one test, and no longer than this process.

use super::create::{OnFailure, Recipe, create};
use super::delete;
use super::owned::Owned;
use super::transaction::Request;
use crate::base::error::{Hint, Result, WrapErr, eyre, message, with_cleanup};
use crate::engine::Engine;
use crate::pipeline::Executor;
use crate::state::labels;
use crate::tasks::Reapers;

pub struct Throwaway {
    pub cluster: Owned,
    reapers: Reapers,
}

/// Returns a name that no other cluster has.
pub fn fresh_name() -> String {
    format!("run-{:08x}", rand::random::<u32>())
}

pub async fn is_one(engine: &Engine, cluster: &str) -> Result<bool> {
    Ok(!engine.list_containers(labels::REAPER, Some(cluster)).await?.is_empty())
}

impl Throwaway {
    /// Creates the cluster. A failure leaves its logs, and no cluster unless `on_failure` says so.
    pub async fn create(
        engine: &Engine,
        executor: &Executor,
        name: String,
        recipe: Recipe,
        on_failure: OnFailure<'_>,
    ) -> Result<Self> {
        let this = Self { cluster: Owned::new(name)?, reapers: Reapers::default() };
        let Owned { name, kubeconfig } = &this.cluster;
        let request = Request::new(engine, executor, name, Some(&kubeconfig.path));
        let request = Request { reapers: Some(&this.reapers), keeps_logs: true, ..request };
        let outcome = match create(&request, recipe, on_failure).await {
            Ok(outcome) => outcome,
            Err(error) => return with_cleanup(Err(error), this.retain().await),
        };
        let Err(error) = outcome.into_result() else { return Ok(this) };
        if on_failure.retain {
            return with_cleanup(Err(error), this.retain().await);
        }
        // Its hints speak of a cluster that is kept.
        let error = eyre!(message(&error));
        let error = match this.cluster.save_logs(engine, on_failure.logs).await {
            Ok(dir) => error.hint(format!("the nodes' logs are in {}", dir.display())),
            Err(_) => error,
        };
        with_cleanup(Err(error), this.delete(engine).await)
    }

    /// Lets the cluster outlive this process.
    pub async fn retain(&self) -> Result<()> {
        self.reapers.dismiss().await
    }

    pub async fn delete(&self, engine: &Engine) -> Result<()> {
        let name = &self.cluster.name;
        let deleted = delete::delete(engine, name, Some(&self.cluster.nowhere())).await.map(drop);
        deleted
            .wrap_err(format!("cannot delete cluster {name:?}"))
            .hint(format!("run `kindrs delete cluster --name {name}`"))
    }
}

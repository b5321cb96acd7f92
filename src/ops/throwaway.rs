//! A cluster that lasts for one test, and no longer than this process. It has a kubeconfig of its own.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::create::{OnFailure, Recipe, create};
use super::transaction::Request;
use super::{delete, logs};
use crate::base::error::{Hint, Result, WrapErr, eyre, message, with_cleanup};
use crate::engine::Engine;
use crate::kubeconfig::Temporary;
use crate::pipeline::Executor;
use crate::setup::aim_at;
use crate::state::Cluster;
use crate::tasks::Reapers;

pub struct Throwaway {
    pub name: String,
    pub kubeconfig: Temporary,
    reapers: Reapers,
}

/// Returns a name that no other cluster has.
pub fn fresh_name() -> String {
    format!("run-{:08x}", rand::random::<u32>())
}

impl Throwaway {
    /// Creates the cluster. A failure leaves no cluster, and the nodes' logs in `logs` or a
    /// temporary directory.
    pub async fn create(
        engine: &Engine,
        executor: &Executor,
        name: String,
        recipe: Recipe,
        logs: Option<&Path>,
    ) -> Result<Self> {
        let kubeconfig = Temporary::new("kindrs-run-")?;
        let this = Self { name, kubeconfig, reapers: Reapers::default() };
        let request = Request::new(engine, executor, &this.name, Some(&this.kubeconfig.path));
        let request = Request { reapers: Some(&this.reapers), ..request };
        let outcome = match create(&request, recipe, OnFailure { retain: false, logs }).await {
            Ok(outcome) => outcome,
            Err(error) => return with_cleanup(Err(error), this.reapers.dismiss().await),
        };
        let Err(error) = outcome.into_result() else { return Ok(this) };
        // Its hints speak of a cluster that is kept.
        let error = eyre!(message(&error));
        let error = match this.save_logs(engine, logs).await {
            Ok(dir) => error.hint(format!("the nodes' logs are in {}", dir.display())),
            Err(_) => error,
        };
        with_cleanup(Err(error), this.delete(engine).await)
    }

    /// Makes this cluster the only one that the program finds.
    pub fn aim(&self, command: &mut Command) {
        aim_at(command, &self.name, &self.kubeconfig.path);
    }

    /// Saves what it can, and returns where.
    pub async fn save_logs(&self, engine: &Engine, dir: Option<&Path>) -> Result<PathBuf> {
        let cluster = Cluster::open(engine, &self.name).await?;
        let nodes: Vec<_> = cluster.nodes().map(|member| member.node.clone()).collect();
        logs::salvage(engine, &nodes, dir).await
    }

    pub async fn delete(&self, engine: &Engine) -> Result<()> {
        let name = &self.name;
        // The test may have spoilt its kubeconfig, which goes anyway.
        let nowhere = self.kubeconfig.path.with_file_name("none");
        let deleted = delete::delete(engine, name, Some(&nowhere)).await.map(drop);
        deleted
            .wrap_err(format!("cannot delete cluster {name:?}"))
            .hint(format!("run `kindrs delete cluster --name {name}`"))
    }
}

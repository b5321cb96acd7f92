//! A cluster that lasts for one test, with a kubeconfig of its own.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::create::{self, Created, OnFailure};
use super::transaction::Request;
use super::{delete, logs};
use crate::config::ClusterSpec;
use crate::engine::Engine;
use crate::error::{self, Hint, Result, WrapErr, eyre, message, with_cleanup};
use crate::pipeline::Executor;
use crate::state::Cluster;

pub struct Throwaway {
    pub name: String,
    pub kubeconfig: PathBuf,
    _home: TempDir,
}

/// A name that no other cluster has.
pub fn fresh_name() -> String {
    format!("run-{:08x}", rand::random::<u32>())
}

impl Throwaway {
    /// A failure leaves no cluster, and the nodes' logs in `logs` or a temporary directory.
    pub async fn create(
        engine: &Engine,
        executor: &Executor,
        spec: ClusterSpec,
        logs: Option<&Path>,
    ) -> Result<Self> {
        let home = tempfile::Builder::new().prefix("kindrs-run-").tempdir();
        let home = home.wrap_err("cannot make a temporary directory")?;
        let kubeconfig = std::path::absolute(home.path().join("kubeconfig"))?;
        let this = Self { name: spec.name.to_string(), kubeconfig, _home: home };
        let request = Request::new(engine, executor, &this.name, Some(&this.kubeconfig));
        let error = match create::create(&request, spec, OnFailure { retain: false, logs }).await {
            Ok(Created::Usable(_)) => return Ok(this),
            // Its hints speak of a cluster that is kept.
            Ok(Created::WaitExpired(error)) => eyre!(message(&error)),
            Err(error) if error::is::<create::NoKubeconfig>(&error) => eyre!(message(&error)),
            Err(error) => return Err(error),
        };
        let error = match this.save_logs(engine, logs).await {
            Ok(dir) => error.hint(format!("the nodes' logs are in {}", dir.display())),
            Err(_) => error,
        };
        with_cleanup(Err(error), this.delete(engine).await)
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
        let nowhere = self.kubeconfig.with_file_name("none");
        let deleted = delete::delete(engine, name, Some(&nowhere)).await.map(drop);
        deleted
            .wrap_err(format!("cannot delete cluster {name:?}"))
            .hint(format!("run `kindrs delete cluster --name {name}`"))
    }
}

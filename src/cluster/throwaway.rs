//! A cluster that lasts for one test, with a kubeconfig of its own.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::create::{self, Created, Options};
use super::{delete, logs};
use crate::config::ClusterSpec;
use crate::engine::Engine;
use crate::error::{Hint, Result, WrapErr, eyre, message};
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
        let options =
            Options { wait: None, retain: false, kubeconfig: Some(&this.kubeconfig), logs };
        match create::create(engine, executor, spec, &options).await? {
            Created::Usable(_) => Ok(this),
            Created::WaitExpired(error) => {
                // Its hints speak of a cluster that is kept.
                let mut error = eyre!(message(&error));
                if let Ok(dir) = this.save_logs(engine, logs).await {
                    error = error.hint(format!("the nodes' logs are in {}", dir.display()));
                }
                this.delete(engine).await.and(Err(error))
            }
        }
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

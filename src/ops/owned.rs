//! A cluster that serves tests, and belongs to `run`, a pool or a library.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::logs;
use crate::base::error::Result;
use crate::engine::Engine;
use crate::kubeconfig::Temporary;
use crate::setup::aim_at;
use crate::state::Cluster;

/// A cluster with a kubeconfig of its own.
pub struct Owned {
    pub name: String,
    pub kubeconfig: Temporary,
}

impl Owned {
    pub fn new(name: String) -> Result<Self> {
        Ok(Self { name, kubeconfig: Temporary::new("kindrs-run-")? })
    }

    /// Makes this cluster the only one that the program finds.
    pub fn aim(&self, command: &mut Command) {
        aim_at(command, &self.name, &self.kubeconfig.path);
    }

    /// Saves what it can, and returns where.
    pub async fn save_logs(&self, engine: &Engine, dir: Option<&Path>) -> Result<PathBuf> {
        logs::salvage(engine, &Cluster::open_awake(engine, &self.name).await?, dir).await
    }

    /// Returns a kubeconfig that does not exist, for commands that would edit one. The test may have spoilt its own.
    pub(super) fn nowhere(&self) -> PathBuf {
        self.kubeconfig.path.with_file_name("none")
    }
}

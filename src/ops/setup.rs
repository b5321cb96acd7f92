//! Running a setup in a cluster that exists.
//!
//! No lock is held meanwhile, as a step may run kindrs itself.

use std::cell::Cell;
use std::path::PathBuf;

use tempfile::TempDir;

use super::access;
use super::transaction::Request;
use crate::config::setup::{Setup, SetupStep};
use crate::error::{Hint, Report, Result, WrapErr, message};
use crate::plan::Step;
use crate::plan::setup::{Inputs, Ledger};
use crate::tasks::Env;
use crate::tasks::setup::{Installer, recorded};

/// What the command line says of a setup's update.
#[derive(Clone, Copy)]
pub(super) struct Update {
    pub dry_run: bool,
    pub prune: bool,
    pub delete_volumes: bool,
}

/// A kubeconfig with one cluster, so that no program of a setup can reach another.
pub(super) struct OwnKubeconfig {
    pub path: PathBuf,
    _home: TempDir,
}

impl OwnKubeconfig {
    pub async fn write(env: &Env) -> Result<Self> {
        let home = tempfile::Builder::new().prefix("kindrs-setup-").tempdir();
        let home = home.wrap_err("cannot make a temporary directory")?;
        let path = std::path::absolute(home.path().join("kubeconfig"))?;
        access::export(&env.engine, &env.cluster().await?, false, Some(&path)).await?;
        Ok(Self { path, _home: home })
    }
}

pub(super) fn kept(error: Report, name: &str) -> Report {
    error.hint(format!("the cluster was kept; `kindrs apply --name {name} --config FILE` runs the steps that are left"))
}

/// A step's line in a plan.
pub(super) fn entry(step: &SetupStep) -> String {
    format!("setup  step {}: {}", step.number, step.action)
}

/// Runs the steps that are due after these `changes` to the cluster. Returns whether there were any.
pub(super) async fn update(
    request: &Request<'_>,
    setup: &Setup,
    inputs: &[Inputs],
    changes: &[Step],
    options: Update,
    show: impl Fn(&str) -> Result<()>,
) -> Result<bool> {
    if setup.steps.is_empty() {
        return Ok(false);
    }
    let env = request.env();
    let recorded = match recorded(&env).await {
        // A stopped cluster cannot say.
        Err(error) if options.dry_run => {
            env.events().warn(format!("{}; the plan lists them all", message(&error)));
            Vec::new()
        }
        read => read?,
    };
    let has_new_nodes =
        changes.iter().any(|step| matches!(step, Step::Join { .. } | Step::FinishJoin(_)));
    let (mut ledger, any) = (Ledger::new(recorded, inputs, has_new_nodes), Cell::new(false));
    let announce = |step: &SetupStep| {
        any.set(true);
        show(&entry(step))
    };
    if options.dry_run {
        let mut due = setup
            .steps
            .iter()
            .zip(inputs)
            .filter(|(step, inputs)| ledger.is_due(&step.action, inputs));
        due.try_for_each(|(step, _)| announce(step))?;
    } else {
        let kubeconfig = OwnKubeconfig::write(&env).await?;
        let mut installer = Installer::new(&env, setup, ledger, &kubeconfig.path).await?;
        installer
            .run(0..setup.steps.len(), announce)
            .await
            .map_err(|error| kept(error, request.name))?;
    }
    Ok(any.get())
}

//! Bringing an existing cluster up to date with its setup.
//!
//! No lock is held meanwhile, as a step may run kindrs itself.

use std::cell::Cell;

use super::installer::Installer;
use super::record::recorded;
use super::undo::Leftover;
use crate::base::error::{Hint, Report, Result, eyre, message, pasteable, unless_interrupted};
use crate::config::setup::{Setup, SetupStep};
use crate::plan::Step;
use crate::plan::setup::{Inputs, Ledger, first_uncached};
use crate::provision::Env;

/// How many leftovers a message names.
const SHOWN: usize = 10;

/// What the command line says of a setup's update.
#[derive(Clone, Copy)]
pub struct Update {
    pub dry_run: bool,
    pub prune: bool,
    pub delete_volumes: bool,
}

pub(super) fn kept(error: Report, name: &str, setup: &Setup) -> Report {
    let apply = |config: &str| pasteable(["kindrs", "apply", "--name", name, "--config", config]);
    let command = match &setup.file {
        Some(file) => apply(&file.to_string_lossy()),
        None => format!("{}, with the same config as its input,", apply("-")),
    };
    error.hint(format!("the cluster was kept; {command} runs the steps that are left"))
}

/// Returns a step's line in a plan.
pub fn entry(step: &SetupStep) -> String {
    format!("setup  step {}: {}", step.number, step.action)
}

/// Runs the steps that are due after these `changes` to the cluster. Returns whether there were any.
pub async fn update(
    env: &Env,
    setup: &Setup,
    inputs: &[Inputs],
    changes: &[Step],
    options: Update,
    show: impl Fn(&str) -> Result<()>,
) -> Result<bool> {
    if setup.steps.is_empty() {
        return Ok(false);
    }
    let record = match recorded(env).await {
        // A stopped cluster cannot say.
        Err(error) if options.dry_run => {
            env.events().warn(format!("{}; the plan lists them all", message(&error)));
            return setup.steps.iter().try_for_each(|step| show(&entry(step))).map(|()| true);
        }
        read => read?,
    };
    let has_new_nodes =
        changes.iter().any(|step| matches!(step, Step::Join { .. } | Step::FinishJoin(_)));
    let any = Cell::new(false);
    let show = |entry: &str| {
        any.set(true);
        show(entry)
    };
    let ledger = Ledger::new(record, inputs, has_new_nodes);
    let mut installer = Installer::new(env, setup, ledger).await?;
    installer.is_update = true;
    if setup.is_cached && env.uses_cache {
        let uncached = first_uncached(setup.steps.iter().map(|step| &step.action), inputs);
        installer.cached = uncached.map_or(inputs.len(), |(index, _)| index);
    }
    let interrupt = &env.executor.interrupt;
    unless_interrupted(interrupt, installer.redo_overridden(inputs)).await?;
    let mut leftovers = installer.leftovers(inputs).await?;
    options.permit(&leftovers)?;
    if options.dry_run {
        for (step, inputs) in setup.steps.iter().zip(inputs) {
            if installer.ledger.is_due(&step.action, inputs) {
                show(&entry(step))?;
            }
        }
    } else {
        let seen = installer.run(0..setup.steps.len(), |step| show(&entry(step))).await;
        // A command may have written other manifests meanwhile.
        leftovers =
            installer.leftovers(&seen.map_err(|error| kept(error, &env.name, setup))?).await?;
        options.permit(&leftovers)?;
    }
    if options.prune {
        leftovers.iter().try_for_each(|one| show(&format!("remove {one}")))?;
    } else if !leftovers.is_empty() {
        let titles = titles(&leftovers);
        env.events().warn(format!("the setup no longer has the {titles}; --prune removes them"));
        leftovers.clear();
    }
    if !options.dry_run {
        unless_interrupted(interrupt, installer.remove(&leftovers)).await?;
        installer.store().await?;
    }
    Ok(any.get())
}

impl Update {
    fn permit(self, leftovers: &[Leftover]) -> Result<()> {
        let precious: Vec<_> = leftovers.iter().filter(|one| one.holds_volumes).collect();
        if !self.prune || self.delete_volumes || precious.is_empty() {
            return Ok(());
        }
        Err(eyre!("the setup no longer has the {}, with data in volumes", titles(&precious))
            .hint("add --delete-volumes to remove them with that data"))
    }
}

fn titles(leftovers: &[impl ToString]) -> String {
    let mut titles: Vec<_> = leftovers.iter().take(SHOWN).map(ToString::to_string).collect();
    titles.extend((leftovers.len() > SHOWN).then(|| format!("{} more", leftovers.len() - SHOWN)));
    titles.join(", ")
}

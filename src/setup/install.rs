//! Running a setup in a new cluster.

use super::cache::Slot;
use super::installer::Installer;
use super::record::recorded;
use super::update::kept;
use crate::base::error::Result;
use crate::config::setup::{Setup, SetupStep};
use crate::plan::setup::{Inputs, Ledger, Record};
use crate::provision::Env;
use crate::snapshot::Manifest;

/// What a new cluster has of its setup already.
pub enum Start {
    /// The cluster's creation has done the work of this many steps.
    Preloaded(usize),
    /// The cluster is a clone of the cache's entry.
    Cached,
}

/// Runs the uncached steps, and saves the cacheable ones. `save` makes a snapshot with a name and a key.
pub async fn install(
    env: &Env,
    setup: &Setup,
    inputs: &[Inputs],
    start: Start,
    slot: Option<&Slot<'_>>,
    save: impl AsyncFn(&str, &str) -> Result<Manifest>,
) -> Result<()> {
    let announce = |step: &SetupStep| {
        let count = setup.steps.len();
        env.events().notice(format!("Setup step {} of {count}: {}", step.number, step.action));
        Ok(())
    };
    let run = async {
        let (record, preloaded) = match start {
            Start::Cached => (recorded(env).await?, 0),
            Start::Preloaded(count) => (Record::default(), count),
        };
        let mut installer = Installer::new(env, setup, Ledger::new(record, inputs, false)).await?;
        installer.preloaded = &inputs[..preloaded];
        let cached = slot.map_or(0, |slot| slot.inputs.len());
        installer.cached = cached;
        match (slot, start) {
            (Some(slot), Start::Cached) => {
                installer.skip(&slot.inputs);
                slot.complete().await?;
            }
            (Some(slot), _) => {
                slot.save(Box::pin(installer.run_for_cache(cached, announce)).await?, save).await?
            }
            (None, _) => {}
        }
        installer.run(cached..setup.steps.len(), announce).await.map(drop)
    };
    run.await.map_err(|error| kept(error, &env.name, setup))
}

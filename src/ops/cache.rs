//! Filling the cache ahead of time.

use std::collections::BTreeSet;

use super::create::Recipe;
use super::throwaway::Throwaway;
use crate::base::error::{Hint, Result, eyre, unless_interrupted, with_cleanup};
use crate::config::ClusterSpec;
use crate::engine::Engine;
use crate::pipeline::Executor;
use crate::speedups::{cache, prepared_images};
use crate::state::Cluster;

/// Only a running cluster can give a seed, so this makes one and deletes it.
pub async fn fill(engine: &Engine, executor: &Executor, spec: ClusterSpec) -> Result<()> {
    if !cache::is_enabled() {
        return Err(eyre!("the cache is turned off").hint(format!("unset {}", cache::OFF_VARIABLE)));
    }
    let name = spec.name.to_string();
    let recipe =
        Recipe::Config { spec: spec.into(), setup: Default::default(), cache: Default::default() };
    let cluster = Throwaway::create(engine, executor, name, recipe, Default::default()).await?;
    let opened = Cluster::open(engine, &cluster.cluster.name).await;
    let opened = with_cleanup(opened, cluster.delete(engine).await)?;
    let mut seen = BTreeSet::new();
    for member in opened.nodes().filter(|m| seen.insert((&m.engine_name, &m.container.image))) {
        let engine = member.node.engine();
        let name = &member.container.image;
        let Some(image) = prepared_images::is_worth_preparing(engine, name).await? else {
            continue;
        };
        executor.events.notice(format!("Preparing {name} ..."));
        unless_interrupted(&executor.interrupt, prepared_images::prepare(engine, &image, name))
            .await?;
    }
    Ok(())
}

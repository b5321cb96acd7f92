//! Removing a cluster's containers, with their data.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::cluster::REPLACED;
use super::member::Member;
use super::{labels, shared};
use crate::base::error::{Result, all_ok};
use crate::engine::{Container, Engine};

/// Removes each member from its own engine.
pub async fn remove_members<'a>(members: impl IntoIterator<Item = &'a Member>) -> Result<()> {
    let mut members = Vec::from_iter(members);
    members.sort_by_key(|member| &member.engine_name);
    let remove = async |same: &[&Member]| {
        let containers: Vec<_> = same.iter().map(|member| member.container.clone()).collect();
        remove_containers(same[0].node.engine(), &containers).await
    };
    all_ok(join_all(members.chunk_by(|a, b| a.engine_name == b.engine_name).map(remove)).await)
}

/// Removes containers and their volumes. Goes on past a failure, and reports each.
pub async fn remove_containers(engine: &Engine, containers: &[Container]) -> Result<()> {
    let remove = async |container: &Container| {
        engine.remove(&container.id).await?;
        match container.labels.get(labels::VOLUME) {
            Some(volume) => engine.remove_volume(volume).await,
            None => Ok(()),
        }
    };
    // Two that share a volume must go in turn, or each would leave it to the other.
    let (replaced, rest): (Vec<_>, Vec<_>) =
        containers.iter().partition(|container| container.name.ends_with(REPLACED));
    let mut results = Vec::new();
    for batch in [replaced, rest] {
        results.extend(join_all(batch.into_iter().map(&remove)).await);
    }
    // The engine refuses while another node has it.
    for volume in containers.iter().filter_map(shared::of).collect::<BTreeSet<_>>() {
        results.push(engine.remove_volume(volume).await);
    }
    all_ok(results)
}

/// Removes containers that were being filled from a snapshot, and first their helpers. A helper
/// that was dropped in mid-copy would keep a volume from being removed.
pub async fn remove_filled(engine: &Engine, cluster: &str, containers: &[Container]) -> Result<()> {
    let volumes: Vec<_> =
        containers.iter().filter_map(|new| new.mounts.get("/var")?.as_ref()).collect();
    let mut helpers = engine.list_containers(labels::HELPER, Some(cluster)).await?;
    helpers
        .retain(|helper| helper.mounts.values().flatten().any(|volume| volumes.contains(&volume)));
    remove_containers(engine, &helpers).await?;
    remove_containers(engine, containers).await?;
    shared::sweep(engine, cluster).await
}

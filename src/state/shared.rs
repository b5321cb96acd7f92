//! The volume that all nodes of a cluster have mounted.
//!
//! Each creation and each restore gets one of a new name, so no cluster finds another's data. The
//! engine keeps it for as long as any container has it.

use super::labels;
use crate::base::error::Result;
use crate::engine::{Container, Engine, Occupant, Volume};
use crate::render::paths::SHARED;

const PREFIX: &str = "kindrs-shared-";

pub fn fresh_name() -> String {
    format!("{PREFIX}{:016x}", rand::random::<u64>())
}

pub fn volume(name: &str, cluster: &str) -> Volume {
    Volume { name: name.to_owned(), labels: [(labels::SHARED.into(), cluster.into())].into() }
}

/// Returns a node's shared volume, unless the user mounted something else there or an earlier
/// kindrs made the node.
pub fn of(node: &Container) -> Option<&str> {
    node.mounts.get(SHARED)?.as_deref().filter(|name| name.starts_with(PREFIX))
}

/// Removes a cluster's shared volumes that no container has any more.
pub async fn sweep(engine: &Engine, cluster: &str) -> Result<()> {
    for volume in engine.list_volumes(labels::SHARED).await? {
        if volume.labels.get(labels::SHARED).is_some_and(|owner| owner == cluster) {
            engine.remove_volume(&volume.name).await?;
        }
    }
    Ok(())
}

/// Returns the shared volumes that another tool has left behind, as `kind delete cluster` does.
pub async fn orphans(engine: &Engine, occupants: &[Occupant]) -> Result<Vec<String>> {
    let names = engine.list_volumes(labels::SHARED).await?.into_iter().map(|volume| volume.name);
    Ok(names.filter(|name| occupants.iter().all(|other| !other.volumes.contains(name))).collect())
}

//! Deleting a cluster, whoever made it.

use std::path::Path;

use futures::future::join_all;

use crate::engine::{Container, Engine};
use crate::error::{Result, combine};
use crate::kubeconfig;
use crate::state::{self, Cluster, Lock, REPLACED, labels};

const SWEEPS: usize = 3;

/// Returns the names of the removed containers. A cluster that does not exist is no error, and its
/// kubeconfig entry still goes.
pub async fn delete(engine: &Engine, name: &str, kubeconfig: Option<&Path>) -> Result<Vec<String>> {
    let Some(cluster) = Cluster::find(engine, name).await? else {
        Lock::ensure_free(engine, name).await?;
        return remove(engine, name, kubeconfig, false).await;
    };
    let image = cluster.containers().next().map_or("", |container| &container.image_id);
    let lock = Lock::if_possible(engine, name, image).await?;
    let removed = remove(engine, name, kubeconfig, lock.is_some()).await;
    if let Some(lock) = lock {
        lock.release().await;
    }
    removed
}

async fn remove(
    engine: &Engine,
    name: &str,
    kubeconfig: Option<&Path>,
    locked: bool,
) -> Result<Vec<String>> {
    let mut removed = Vec::new();
    // The engine finishes a container that a killed command had asked for, so one look is not enough.
    let sweep = async {
        for _ in 0..SWEEPS {
            let (cluster, mut helpers) = tokio::try_join!(
                Cluster::find(engine, name),
                engine.list_containers(labels::HELPER, Some(name))
            )?;
            helpers.retain(|helper| !Lock::is_one(helper));
            let doomed: Vec<_> = cluster.iter().flat_map(Cluster::containers).cloned().collect();
            if doomed.is_empty() && helpers.is_empty() {
                break;
            }
            // A helper may hold a node's volume.
            let results = [containers(engine, &helpers).await, containers(engine, &doomed).await];
            combine(results.into_iter().filter_map(Result::err).collect())?;
            removed.extend(doomed.into_iter().map(|container| container.name));
            // Without the lock, the next containers might be those of a new cluster.
            if !locked {
                break;
            }
        }
        Ok(())
    };
    let results = [sweep.await, kubeconfig::remove(kubeconfig, name)];
    combine(results.into_iter().filter_map(Result::err).collect()).map(|()| removed)
}

/// Goes on past a failure and reports each.
pub(super) async fn containers(engine: &Engine, containers: &[Container]) -> Result<()> {
    // Two that share a volume must go in turn, or each would leave it to the other.
    let (replaced, rest): (Vec<_>, Vec<_>) =
        containers.iter().partition(|c| c.name.ends_with(REPLACED));
    let mut results = Vec::new();
    for batch in [replaced, rest] {
        results.extend(
            join_all(batch.into_iter().map(|container| state::remove(engine, container))).await,
        );
    }
    combine(results.into_iter().filter_map(Result::err).collect())
}

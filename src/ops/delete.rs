//! Deleting a cluster, whoever made it.

use std::path::Path;

use crate::engine::Engine;
use crate::error::{Result, all_ok};
use crate::kubeconfig;
use crate::state::{Cluster, Lock, labels, remove_containers, shared};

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

/// Unless it is `locked`, it looks only once.
pub(super) async fn remove(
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
            let results = [
                remove_containers(engine, &helpers).await,
                remove_containers(engine, &doomed).await,
            ];
            all_ok(results)?;
            removed.extend(doomed.into_iter().map(|container| container.name));
            // Without the lock, the next containers might be those of a new cluster.
            if !locked {
                break;
            }
        }
        shared::sweep(engine, name).await
    };
    let results = [sweep.await, kubeconfig::remove(kubeconfig, name)];
    all_ok(results).map(|()| removed)
}

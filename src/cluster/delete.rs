//! Deleting a cluster, whoever made it.

use std::path::Path;

use futures::future::join_all;

use crate::engine::{Container, Engine};
use crate::error::{Result, combine};
use crate::kubeconfig;
use crate::state::{self, Cluster, Lock, REPLACED, labels};

/// Returns the names of the removed containers. A cluster that does not exist is no error, and its
/// kubeconfig entry still goes.
pub async fn delete(engine: &Engine, name: &str, kubeconfig: Option<&Path>) -> Result<Vec<String>> {
    Lock::ensure_free(engine, name).await?;
    let (cluster, helpers) = tokio::try_join!(
        Cluster::find(engine, name),
        engine.list_containers(labels::HELPER, Some(name))
    )?;
    let doomed: Vec<_> = cluster.iter().flat_map(Cluster::containers).cloned().collect();
    let results = [
        containers(engine, &helpers).await,
        containers(engine, &doomed).await,
        kubeconfig::remove(kubeconfig, name),
    ];
    combine(results.into_iter().filter_map(Result::err).collect())?;
    Ok(doomed.into_iter().map(|container| container.name).collect())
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

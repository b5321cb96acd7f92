//! Deleting a cluster, whoever made it.

use std::path::Path;

use futures::future::join_all;

use crate::engine::{Container, Engine};
use crate::error::{Result, combine};
use crate::kubeconfig;
use crate::state::Cluster;

/// Returns the names of the removed containers. A cluster that does not exist is no error, and its
/// kubeconfig entry still goes.
pub async fn delete(engine: &Engine, name: &str, kubeconfig: Option<&Path>) -> Result<Vec<String>> {
    let members =
        Cluster::find(engine, name).await?.map(|cluster| cluster.members).unwrap_or_default();
    let doomed: Vec<_> = members.into_iter().map(|member| member.container).collect();
    let results = [containers(engine, &doomed).await, kubeconfig::remove(kubeconfig, name)];
    combine(results.into_iter().filter_map(Result::err).collect())?;
    Ok(doomed.into_iter().map(|container| container.name).collect())
}

/// Goes on past a failure and reports each.
pub(super) async fn containers(engine: &Engine, containers: &[Container]) -> Result<()> {
    let results = join_all(containers.iter().map(|container| engine.remove(&container.id))).await;
    combine(results.into_iter().filter_map(Result::err).collect())
}

//! Deleting a cluster, whoever made it.

use std::path::Path;

use futures::future::join_all;

use crate::base::error::{Hint, Report, Result, all_ok, eyre};
use crate::engine::{Container, Engine};
use crate::kubeconfig;
use crate::state::{Cluster, Lock, labels, remove_containers, remove_members, shared};

const SWEEPS: usize = 3;

/// Returns the names of the removed containers. A cluster that does not exist is no error, and its
/// kubeconfig entry still goes.
pub async fn delete(engine: &Engine, name: &str, kubeconfig: Option<&Path>) -> Result<Vec<String>> {
    let Some(cluster) = Cluster::find(engine, name).await? else {
        Lock::ensure_free(engine, name).await?;
        return remove(engine, name, kubeconfig, false).await;
    };
    let lock = match cluster.primary_engine() {
        Ok(front) => {
            let any = cluster.all_members().find(|member| member.node.engine().is(front));
            Lock::if_possible(front, name, any.map_or("", |m| &m.container.image_id)).await?
        }
        // No other command can hold it then.
        Err(_) => None,
    };
    let removed = remove(engine, name, kubeconfig, lock.is_some()).await;
    if let Some(lock) = lock {
        lock.release().await;
    }
    removed
}

pub(super) async fn remove(
    engine: &Engine,
    name: &str,
    kubeconfig: Option<&Path>,
    locked: bool,
) -> Result<Vec<String>> {
    let swept = sweep(engine, name, locked).await;
    let forgotten = kubeconfig::remove(kubeconfig, name);
    match swept {
        Ok(removed) => forgotten.map(|()| removed),
        Err(error) => all_ok([Err(error), forgotten]).map(|()| Vec::new()),
    }
}

/// Removes a cluster's containers from all its engines. Unless `locked`, it makes only one pass.
pub(super) async fn sweep(engine: &Engine, name: &str, locked: bool) -> Result<Vec<String>> {
    let mut removed = Vec::new();
    let mut last = None;
    // The engine finishes a container that a killed command had asked for, so one look is not enough.
    for _ in 0..SWEEPS {
        let (cluster, own) = tokio::try_join!(Cluster::find(engine, name), helpers(engine, name))?;
        last = cluster;
        let doomed: Vec<_> = last.iter().flat_map(Cluster::all_members).collect();
        let is_clear = doomed.is_empty() && own.is_empty();
        // A helper may hold a node's volume.
        let mut results = vec![remove_containers(engine, &own).await];
        if let Some(cluster) = &last {
            results.push(remove_far_helpers(engine, cluster).await);
        }
        results.push(remove_members(doomed.iter().copied()).await);
        all_ok(results)?;
        removed.extend(doomed.iter().map(|member| member.name().to_owned()));
        // Without the lock, the next containers might be those of a new cluster.
        if is_clear || !locked {
            break;
        }
    }
    shared::sweep(engine, name).await?;
    // A reaper would finish the job if this command were killed, and a watcher may be what runs it.
    let mut last_helpers = engine.list_containers(labels::HELPER, Some(name)).await?;
    last_helpers.retain(goes_last);
    remove_containers(engine, &last_helpers).await?;
    match last {
        Some(cluster) if !cluster.away.is_empty() => Err(left_behind(&cluster, &removed)),
        Some(Cluster { roster: Some(roster), .. }) => {
            roster.dissolve(engine).await.map(|()| removed)
        }
        _ => Ok(removed),
    }
}

async fn helpers(engine: &Engine, name: &str) -> Result<Vec<Container>> {
    let mut helpers = engine.list_containers(labels::HELPER, Some(name)).await?;
    helpers.retain(|helper| !Lock::is_one(helper) && !goes_last(helper));
    Ok(helpers)
}

fn goes_last(helper: &Container) -> bool {
    [labels::REAPER, labels::WATCHER].iter().any(|label| helper.labels.contains_key(*label))
}

/// Removes the helpers on the cluster's overlay from each of its engines that answers.
async fn remove_far_helpers(own: &Engine, cluster: &Cluster) -> Result<()> {
    let Some(roster) = &cluster.roster else { return Ok(()) };
    let mut engines = roster.connect(own).await;
    engines.retain(|(name, _)| cluster.away.iter().all(|away| away.engine != *name));
    let clear = async |(_, engine): (&str, Result<Engine>)| {
        let engine = engine?;
        let mut helpers = helpers(&engine, &cluster.name).await?;
        helpers.retain(|helper| helper.network == roster.network);
        if !engine.is(own) {
            helpers.extend(engine.list_containers(labels::REAPER, Some(&cluster.name)).await?);
        }
        remove_containers(&engine, &helpers).await
    };
    all_ok(join_all(engines.into_iter().map(clear)).await)
}

fn left_behind(cluster: &Cluster, removed: &[String]) -> Report {
    let name = &cluster.name;
    let network = cluster.roster.as_ref().map_or("", |roster| &roster.network);
    let engines: Vec<_> = cluster.away.iter().map(|away| away.engine.as_str()).collect();
    let mut lines = vec![format!(
        "its containers on {} are left, and so is the network {network}",
        engines.join(" and ")
    )];
    lines.extend(cluster.away.iter().map(|away| format!("- {away}")));
    if !removed.is_empty() {
        lines.push(format!("- deleted from the other engines: {}", removed.join(", ")));
    }
    eyre!(lines.join("\n"))
        .hint(format!("once all answer, `kindrs delete cluster --name {name}` finishes the job"))
        .hint(format!("to forget the cluster instead, run `docker volume rm {network}`"))
}

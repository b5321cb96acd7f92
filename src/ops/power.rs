//! Stopping and starting clusters and single nodes. With no names, the whole cluster is meant.

use std::time::Duration;

use super::create;
use super::transaction::{Request, Transaction};
use crate::base::error::Result;
use crate::plan::{self, Step};
use crate::speedups;
use crate::state::watcher::Watcher;
use crate::state::{Depth, Group};
use crate::tasks::lifecycle::{power, workers};

/// Stops the nodes, and returns whether any was running.
pub async fn stop(request: &Request<'_>, nodes: &[String]) -> Result<bool> {
    request
        .locked(async |tx| {
            stop_locked(tx, nodes).await?;
            Ok(tx.has_begun(Step::changes_something))
        })
        .await
}

async fn stop_locked(tx: &Transaction<'_>, nodes: &[String]) -> Result<()> {
    tx.converge(Depth::Containers, |p| plan::power::stop(p, nodes)).await?;
    if nodes.is_empty() {
        power::close_ports(&tx.env).await?;
    }
    Ok(())
}

/// Returns whether there was anything to do. A wait of zero ends it once the nodes have booted.
pub async fn start(request: &Request<'_>, nodes: &[String]) -> Result<bool> {
    let changed =
        start_after(request, nodes, async |tx| power::finish_halts(&tx.env, nodes).await).await?;
    if !changed {
        // A `stop` that was cut short may have ended pods, which their kubelets are starting again.
        request.await_workloads().await?;
    }
    Ok(changed)
}

pub async fn restart(request: &Request<'_>, nodes: &[String]) -> Result<bool> {
    start_after(request, nodes, async |tx| stop_locked(tx, nodes).await).await
}

async fn start_after(
    request: &Request<'_>,
    nodes: &[String],
    first: impl AsyncFnOnce(&Transaction<'_>) -> Result<()>,
) -> Result<bool> {
    let wait = request.wait != Some(Duration::ZERO);
    let start = request.locked(async |tx| {
        first(tx).await?;
        let watcher = Watcher::find(request.engine, request.name).await?;
        if let Some(stopped) = watcher.filter(|watcher| watcher.container.pid.is_none()) {
            stopped.start().await?;
        }
        let depth = if wait { Depth::members() } else { Depth::Containers };
        let cluster = tx.env.cluster().await?;
        let plan = |p: &mut plan::Planner<'_>| {
            if p.now.is_being_created() {
                cluster.ensure_finishable()?;
            }
            plan::power::start(p, nodes, wait)
        };
        let start = Box::pin(tx.converge(depth, plan));
        match wait && nodes.is_empty() {
            true => speedups::start::around(&tx.env, start).await?,
            false => start.await?,
        }
        if !tx.has_begun(|step| matches!(step, Step::CreateCluster(_))) {
            power::open_ports(&tx.env).await?;
        }
        Ok(tx.steps())
    });
    let steps = start.await?;
    create::if_planned(request, &steps).await?;
    Ok(steps.iter().any(Step::changes_something))
}

/// Restarts the workers' components, and returns whether there are any workers.
pub async fn restart_workers(request: &Request<'_>) -> Result<bool> {
    request
        .locked(async |tx| {
            tx.converge(Depth::members(), |p| plan::recover::prepare(p, |_| false, &[])).await?;
            let cluster = tx.env.cluster().await?;
            let names: Vec<_> =
                cluster.group(Group::Worker).map(|member| member.name().to_owned()).collect();
            workers::restart(&tx.env, &names).await?;
            Ok(!names.is_empty())
        })
        .await
}

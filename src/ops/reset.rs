//! Putting a cluster back to its baseline.

use std::time::Duration;

use futures::future::try_join_all;

use super::fault_rules::{self, Fault, Kind};
use super::transaction::Request;
use super::{faults, power};
use crate::base::error::{Hint, Result, WrapErr, eyre, unless_interrupted};
use crate::reset::{self, Reset};
use crate::state::{Cluster, Lock, Member};
use crate::tasks::lifecycle::{comeback, settle};

/// Describes each change that a reset would make on a line.
pub async fn differences(request: &Request<'_>, restarts_workloads: bool) -> Result<Vec<String>> {
    let list = async {
        let (cluster, mut lines) = open(request).await?;
        if lines.is_empty() {
            return Ok(Reset::begin(&request.env(), &cluster, restarts_workloads, false)
                .await?
                .differences());
        }
        lines.push("then undo all other changes, which cannot be listed before".to_owned());
        Ok(lines)
    };
    explain(request, unless_interrupted(&request.executor.interrupt, Box::pin(list)).await)
}

/// Returns whether there was anything to undo.
pub async fn reset(request: &Request<'_>, restarts_workloads: bool) -> Result<bool> {
    explain(request, Box::pin(heal_and_reset(request, restarts_workloads)).await)
}

fn explain<T>(request: &Request<'_>, result: Result<T>) -> Result<T> {
    result.wrap_err_with(|| format!("cannot reset cluster {:?}", request.name))
}

async fn heal_and_reset(request: &Request<'_>, restarts_workloads: bool) -> Result<bool> {
    let env = &request.env();
    let interrupt = &env.executor.interrupt;
    let (mut cluster, faults) = unless_interrupted(interrupt, open(request)).await?;
    let is_recovering = !faults.is_empty();
    if is_recovering {
        // What the test has done to the cluster may keep it from being usable until that is undone.
        let hasty = &Request { wait: Some(Duration::ZERO), ..*request };
        Box::pin(faults::heal(hasty, &[])).await?;
        Box::pin(power::start(hasty, &[])).await?;
        settle::await_api(env, true).await?;
        cluster = open(request).await?.0;
    }
    let begin = Reset::begin(env, &cluster, restarts_workloads, is_recovering);
    let reset = unless_interrupted(interrupt, Box::pin(begin)).await?;
    if reset.is_trivial() {
        return unless_interrupted(interrupt, Box::pin(reset.run())).await.map(|()| false);
    }
    let lock = async {
        Lock::briefly(cluster.primary_engine()?, request.name, &cluster.any_image().await?).await
    };
    let (lock, prepared) = tokio::join!(lock, unless_interrupted(interrupt, reset.prepare()));
    let lock = lock?;
    let done =
        async { unless_interrupted(interrupt, Box::pin(prepared.map(|()| reset.run())?)).await }
            .await;
    lock.release().await;
    done?;
    if is_recovering {
        settle::await_usable(
            env,
            &Vec::from_iter(cluster.nodes().map(|member| member.name().to_owned())),
        )
        .await?;
        settle::reconnect_to_pods(env).await?;
        comeback::forget(env).await?;
    }
    Ok(true)
}

/// Returns the cluster, and a line for each thing to heal.
async fn open(request: &Request<'_>) -> Result<(Cluster, Vec<String>)> {
    let cluster = Cluster::open_awake(request.engine, request.name).await?;
    cluster.ensure_whole()?;
    cluster.ensure_ours()?;
    let start = format!("run `kindrs start cluster --name {}` first", request.name);
    if !cluster.replaced.is_empty() || !cluster.set_aside.is_empty() {
        return Err(eyre!("another command is changing its nodes, or was cut short").hint(start));
    }
    let cluster = reset::with_one_exec_each(cluster).await?;
    let faults = try_join_all(cluster.members.iter().map(fault_rules::of)).await?.concat();
    let has_crashed = |member: &&Member| {
        faults.contains(&Fault { node: member.name().into(), kind: Kind::Crash })
    };
    let stopped: Vec<_> =
        cluster.members.iter().filter(|member| !member.is_up() && !has_crashed(member)).collect();
    if stopped.len() == cluster.members.len() {
        return Err(eyre!("it is stopped").hint(start));
    }
    let faults = faults.iter().map(|fault| format!("heal: {fault}"));
    let lines =
        faults.chain(stopped.iter().map(|member| format!("start {}", member.name()))).collect();
    Ok((cluster, lines))
}

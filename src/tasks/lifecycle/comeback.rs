//! Recording what works before nodes stop, and waiting for it once they run again.
//!
//! The record is a file in the control planes, since `stop` and `start` are two commands.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use crate::base::deadline;
use crate::base::error::{Result, WrapErr, message, with_cleanup};
use crate::health::diagnosis::Budget;
use crate::health::workloads::Workloads;
use crate::node::Files;
use crate::pipeline::Task;
use crate::plan::available::Subject;
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::render::paths::WORKLOADS;
use crate::state::{Cluster, Group, Member};

/// Returns the workloads that work now. None does while no control plane runs.
pub async fn working(env: &Env, cluster: &Cluster) -> Result<Vec<Subject>> {
    if !cluster.group(Group::ControlPlane).any(Member::is_running) {
        return Ok(Vec::new());
    }
    let ask = async { Workloads::of(&Existing::read(env, &[]).await?).await?.available().await };
    deadline::within(deadline::secs(15), "the API", ask).await
}

/// Adds what works now to the record. A cluster whose API is down can still be stopped.
pub async fn record(env: &Env) -> Result<()> {
    let cluster = env.cluster().await?;
    let working = working(env, &cluster).await.unwrap_or_else(|error| {
        let cause = message(&error);
        env.events().warn(format!("cannot tell which workloads have to come back: {cause}"));
        Vec::new()
    });
    if working.is_empty() {
        return Ok(());
    }
    let mut subjects = recorded(&cluster).await?;
    subjects.extend(working);
    write(&cluster, serde_json::to_string(&subjects)?).await
}

/// Waits for what was recorded, and ends the record. While a node is down, its pods cannot come back.
pub async fn await_recorded(env: &Env) -> Result<()> {
    let cluster = env.cluster().await?;
    if env.wait.is_zero() || !cluster.members.iter().all(Member::is_running) {
        return Ok(());
    }
    let subjects = Vec::from_iter(recorded(&cluster).await?);
    if subjects.is_empty() {
        return Ok(());
    }
    if cluster.spec().await?.nodes.iter().any(|node| cluster.member(&node.name).is_none()) {
        return Ok(());
    }
    with_cleanup(await_all(env, &subjects).await, forget(env).await)
}

/// Waits until these work.
pub async fn await_all(env: &Env, subjects: &[Subject]) -> Result<()> {
    let existing = Existing::read(env, &[]).await?;
    let wait = async || {
        let report = |text| env.events().status(text);
        Workloads::of(&existing).await?.await_all(subjects, Budget::new(env.wait), report).await
    };
    env.once(Task::new("workloads", "Waiting for the workloads").waits().unbounded(), wait).await
}

/// Ends the record.
pub async fn forget(env: &Env) -> Result<()> {
    write(&env.cluster().await?, String::new()).await
}

async fn recorded(cluster: &Cluster) -> Result<BTreeSet<Subject>> {
    let texts = cluster.group(Group::ControlPlane).map(|member| member.node.read_text(WORKLOADS));
    let mut subjects = BTreeSet::new();
    for text in try_join_all(texts).await?.iter().flatten().filter(|text| !text.is_empty()) {
        let own: Vec<Subject> =
            serde_json::from_str(text).wrap_err(format!("cannot read {WORKLOADS}"))?;
        subjects.extend(own);
    }
    Ok(subjects)
}

async fn write(cluster: &Cluster, text: String) -> Result<()> {
    let files = Files::new().file(WORKLOADS, 0o644, text);
    let writes = cluster.group(Group::ControlPlane).map(|member| member.node.write(&files));
    try_join_all(writes).await.map(drop)
}

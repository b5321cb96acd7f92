//! Recording what works before nodes stop, and waiting for it once they run again.
//!
//! The record is a file in the control planes, since `stop` and `start` are two commands.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use crate::base::deadline;
use crate::base::error::{Result, WrapErr, with_cleanup};
use crate::health::diagnosis::Budget;
use crate::health::workloads::Workloads;
use crate::node::Files;
use crate::plan::available::Subject;
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::provision::ids::TaskId;
use crate::render::paths::WORKLOADS;
use crate::state::{Cluster, Group, Member};

/// Adds what works now to the record. Without an API, nothing is known to work.
pub async fn record(env: &Env) -> Result<()> {
    let ask = async {
        let existing = Existing::read(env, &[]).await?;
        let available = Workloads::of(&existing).await?.available().await?;
        Ok((existing, available))
    };
    let Ok((existing, available)) = deadline::within(deadline::secs(10), "the API", ask).await
    else {
        return Ok(());
    };
    let mut subjects = recorded(&existing.cluster).await?;
    subjects.extend(available);
    write(&existing.cluster, serde_json::to_string(&subjects)?).await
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
        let report = |text| env.events().status(TaskId::Workloads, text);
        Workloads::of(&existing).await?.await_all(subjects, Budget::new(env.wait), report).await
    };
    env.once(TaskId::Workloads, wait).await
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

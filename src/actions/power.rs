//! Stopping and starting the containers of an existing cluster.

use futures::FutureExt;

use super::{Context, Task, control_plane, etcd_nodes, kubeadm, node_files, nodes, probe, ready};
use crate::engine::State;
use crate::error::{Hint, Result, eyre};
use crate::pipeline::Selector::{All, ControlPlanes, Nodes, Servers};
use crate::{deadline, etcd};

pub(super) const DURABLE: &str = "durable";
const START: &str = "start";

pub fn stop() -> Vec<Task> {
    vec![
        durability(),
        Task::on(All, "stop", "Stopping containers", |cx, n| stop_one(cx, n).boxed())
            .after(&[DURABLE])
            .waits(),
    ]
}

pub(super) fn durability() -> Task {
    Task::on(Servers, DURABLE, "Checking that etcd is on disk", |cx, n| durable(cx, n).boxed())
}

/// Refuses nodes that would lose etcd's data by stopping.
pub fn check_durable() -> Vec<Task> {
    vec![durability()]
}

/// Waits until a cluster that was changed is usable.
pub fn settle() -> Vec<Task> {
    vec![etcd_nodes::await_health(), await_apis(), ready::again().after(&[control_plane::API])]
}

pub fn start() -> Vec<Task> {
    vec![
        Task::on(All, START, "Starting containers", |cx, n| start_one(cx, n).boxed()),
        Task::on(Nodes, nodes::BOOT, "Booting nodes", |cx, n| boot(cx, n).boxed())
            .after_own(&[START])
            .waits(),
    ]
}

/// Follows `start` when enough control planes run for etcd to have a quorum.
pub fn await_usable() -> Vec<Task> {
    vec![
        etcd_nodes::await_health().after(&[START]).after_own(&[nodes::BOOT]),
        await_apis().after(&[START]).after_own(&[nodes::BOOT]),
        ready::again().after(&[nodes::BOOT, control_plane::API]),
    ]
}

pub(super) fn await_apis() -> Task {
    Task::on(ControlPlanes, control_plane::API, "Waiting for the API", |cx, name| {
        Box::pin(async move {
            let ready = control_plane::await_api(cx, name, control_plane::Stage::Ready);
            probe::unless_crashing(&[cx.node(name)?], probe::Suspects::Units, ready).await
        })
    })
    .deadline(deadline::secs(control_plane::API_SECS + 10))
    .waits()
}

async fn durable(cx: &Context, name: &str) -> Result<()> {
    if let Some(member) = etcd::Member::of(cx.node(name)?).await?
        && member.lives_in_memory().await?
    {
        return Err(eyre!("etcd keeps its data in memory there, and stopping would lose it").hint(
            "leave this cluster running, or create it again without moving etcd's dataDir to a tmpfs",
        ));
    }
    Ok(())
}

async fn stop_one(cx: &Context, name: &str) -> Result<()> {
    cx.engine.stop(cx.node(name)?.id(), deadline::secs(30)).await
}

async fn start_one(cx: &Context, name: &str) -> Result<()> {
    let node = cx.node(name)?;
    let state = cx.engine.inspect(node.id()).await?.state;
    if state == State::Paused {
        cx.engine.unpause(node.id()).await?;
    }
    let running = matches!(state, State::Running | State::Paused);
    cx.member(name)?.was_running.fill(running);
    if cx.node_spec(name).is_ok() {
        kubeadm::observe(cx, node).await?;
        if !running {
            node.write(&node_files::support_files()).await?;
        }
    }
    cx.engine.start(node.id()).await
}

async fn boot(cx: &Context, name: &str) -> Result<()> {
    // The engine may have rotated the line that marks an old boot out of its log.
    if *cx.member(name)?.was_running.get()? { Ok(()) } else { nodes::boot(cx, name).await }
}

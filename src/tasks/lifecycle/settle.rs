//! Waiting for a cluster that was started or changed.

use std::collections::BTreeMap;

use futures::future::{select_ok, try_join_all};
use jiff::Timestamp;

use super::comeback;
use crate::base::deadline;
use crate::base::error::{Hint, Result, WrapErr, ensure};
use crate::config::Role;
use crate::health::ready::{self, Goal};
use crate::pipeline::{Graph, Task};
use crate::plan::available::Subject;
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::{API_SECS, KubeadmNode};
use crate::snapshot::Contents;

/// Waits until any API server works.
pub async fn await_api(env: &Env, after_start: bool) -> Result<()> {
    let existing = Existing::read(env, &[]).await?;
    let limit = deadline::secs(if after_start { API_SECS } else { 60 });
    let any = async || {
        let planes = existing.running_control_planes().into_iter();
        let waits: Vec<_> =
            planes.map(|machine| Box::pin(machine.await_api_within(limit))).collect();
        ensure!(!waits.is_empty(), "no control plane is running");
        select_ok(waits).await.map(drop)
    };
    let name = &env.name;
    let task = Task::new("any-api", "Waiting for an API server").waits().within(API_SECS + 10);
    let waited =
        env.once(task, any).await.wrap_err(format!("the API of cluster {name:?} does not work"));
    waited.hint(format!("see `kindrs status --name {name}`"))
}

/// Waits until these nodes make a usable cluster.
pub async fn await_usable(env: &Env, names: &[String]) -> Result<()> {
    await_usable_since(&Existing::read(env, names).await?, BTreeMap::new()).await
}

/// Waits until the targets are usable. Some may have had their kubelets and controllers `restarted`.
pub async fn await_usable_since(
    existing: &Existing<'_>,
    restarted: BTreeMap<&str, Timestamp>,
) -> Result<()> {
    let await_etcd = async |name: &str| existing.machine(name)?.await_etcd().await;
    let await_api =
        async |name: &str| existing.machine(name)?.await_api_within(deadline::secs(API_SECS)).await;
    let await_usable = async || {
        let nodes =
            existing.targets_with(&Role::ALL).into_iter().map(|name| existing.machine(name));
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        let asked = match nodes.iter().find(|machine| machine.spec.role == Role::ControlPlane) {
            Some(waited_for) => waited_for,
            None => existing.control_plane().await?,
        };
        let is_peer = |other: &&KubeadmNode| nodes.iter().all(|node| node.name() != other.name());
        let peers = existing.running().filter(is_peer).collect();
        let goal = Goal::new(existing.env, &existing.spec, asked, nodes);
        Goal { peers, restarted: restarted.clone(), ..goal }.reach().await
    };
    let mut graph = Graph::default();
    graph.add(ready::etcd_task().each(existing.targets_with(&[Role::Etcd]), await_etcd));
    let planes = existing.targets_with(&[Role::ControlPlane]);
    let api = graph.add(ready::api_task().each(planes, await_api));
    graph.add(ready::task().once(await_usable).after(api));
    existing.env.run(graph).await
}

/// Closes the API servers' connections to pods. One that ended during a fault would look open until the
/// next call of a webhook had timed out on it.
pub async fn reconnect_to_pods(env: &Env) -> Result<()> {
    let existing = Existing::read(env, &[]).await?;
    let close = async |machine: &KubeadmNode| {
        for subnet in machine.effective.service_subnets.iter().chain(&machine.effective.pod_subnets)
        {
            machine
                .node
                .command(["ss", "--kill", "--tcp", "dst", &subnet.to_string()])
                .run()
                .await?;
        }
        Result::<()>::Ok(())
    };
    try_join_all(existing.running_control_planes().into_iter().map(close)).await.map(drop)
}

/// Waits until what was available when a snapshot was saved is so again. If its cluster was stopped then,
/// that is what worked before the stop.
pub async fn await_workloads(env: &Env, saved: &Contents) -> Result<()> {
    if env.wait.is_zero() {
        return Ok(());
    }
    let text = saved.workloads.as_deref().unwrap_or("[]");
    let subjects: Vec<Subject> =
        serde_json::from_str(text).wrap_err("cannot read the snapshot's workloads")?;
    match subjects.is_empty() {
        true => comeback::await_recorded(env).await,
        false => comeback::await_all(env, &subjects).await,
    }
}

//! Bringing a cluster back to a snapshot.
//!
//! The current containers are renamed and kept until the new ones are usable and one of them is
//! marked as finished. So whatever cuts this short, `recover` finds one whole cluster.

use futures::future::try_join_all;

use super::{Request, access, change, delete, power};
use crate::actions::{self, Context, local_registry, ports, restore};
use crate::engine::Engine;
use crate::error::{Hint, Report, Result, WrapErr, message};
use crate::snapshot::Snapshot;
use crate::state::{Cluster, Lock, Member, SET_ASIDE, labels};
use crate::{deadline, kubeconfig};

/// The request names the snapshot's cluster.
pub async fn restore(request: &Request<'_>, snapshot: Snapshot) -> Result<()> {
    kubeconfig::check(request.kubeconfig)?;
    let spec = snapshot.verify(request.engine).await?;
    let lock = Lock::acquire(request.engine, request.name, snapshot.manifest.node_image()?).await?;
    let restore = async {
        let previous = current(request).await?;
        let mut cx = Context::new(request.engine.clone(), spec, request.executor.events.clone());
        cx.restore(snapshot, previous.clone());
        cx.reserve_service_addresses().await?;
        if let Err(error) = swap(request, &cx, &previous).await {
            return Err(go_back(request, &cx, &previous, error).await);
        }
        let cluster = request.cluster().await?;
        commit(request.engine, &cluster).await?;
        ports::follow(request.engine, &cx.spec).await?;
        let exported = access::export(request.engine, &cluster, false, request.kubeconfig).await;
        exported.map(drop).wrap_err("the cluster is restored, but its kubeconfig was not written")
    };
    let result = restore.await;
    lock.release().await;
    result
}

/// The containers that have to make way, once it is certain that they can come back.
async fn current(request: &Request<'_>) -> Result<Vec<Member>> {
    let Some(cluster) = Cluster::find(request.engine, request.name).await? else {
        return Ok(Vec::new());
    };
    cluster.ensure_ours()?;
    if cluster.is_half_made().await? {
        let remains: Vec<_> = cluster.containers().cloned().collect();
        return delete::containers(request.engine, &remains).await.map(|()| Vec::new());
    }
    request.recover().await?;
    let cluster = request.cluster().await?;
    let running: Vec<_> = cluster.nodes().filter(|member| member.is_running()).collect();
    let (engine, events) = (request.engine.clone(), request.executor.events.clone());
    let cx = Context::existing(engine, cluster.spec().await?, events, &running)?;
    request.run(&cx, &[actions::power::check_durable]).await?;
    Ok(cluster.members)
}

async fn swap(request: &Request<'_>, cx: &Context, previous: &[Member]) -> Result<()> {
    if cx.spec.extras.local_registry.is_some() {
        request.run(cx, &[local_registry::start]).await?;
    }
    for member in previous {
        let name = format!("{}{SET_ASIDE}{}", member.name(), cx.run);
        request.engine.rename(member.node.id(), &name).await?;
    }
    request.run(cx, &[restore::tasks]).await
}

async fn commit(engine: &Engine, cluster: &Cluster) -> Result<()> {
    change::finish(engine, cluster, |_| true).await?;
    let old: Vec<_> = cluster.set_aside.iter().map(|member| member.container.clone()).collect();
    delete::containers(engine, &old).await
}

/// Leaves the containers that were set aside stopped, under their own names.
async fn undo(engine: &Engine, cluster: &str, run: &str) -> Result<()> {
    let Some(cluster) = Cluster::find(engine, cluster).await? else { return Ok(()) };
    let mut helpers = engine.list_containers(labels::HELPER, Some(&cluster.name)).await?;
    let made = engine.list_containers(labels::RUN, Some(run)).await?;
    // A helper that was dropped in mid-copy would keep a new volume from going with its container.
    let volumes: Vec<_> = made.iter().flat_map(|new| new.mounts.values().flatten()).collect();
    helpers
        .retain(|helper| helper.mounts.values().flatten().any(|volume| volumes.contains(&volume)));
    delete::containers(engine, &helpers).await?;
    delete::containers(engine, &made).await?;
    let bring_back = async |old: &Member| {
        engine.stop(old.node.id(), deadline::secs(30)).await?;
        engine.rename(old.node.id(), old.name().split(SET_ASIDE).next().unwrap_or_default()).await
    };
    try_join_all(cluster.set_aside.iter().map(bring_back)).await.map(drop)
}

async fn go_back(
    request: &Request<'_>,
    cx: &Context,
    previous: &[Member],
    error: Report,
) -> Report {
    let ran = || previous.iter().filter(|m| m.is_up());
    let back = async {
        undo(request.engine, request.name, &cx.run).await?;
        let names: Vec<_> = ran().map(|member| member.name().to_owned()).collect();
        if names.is_empty() || request.executor.interrupt.is_cancelled() {
            return try_join_all(ran().map(|m| request.engine.start(m.node.id()))).await.map(drop);
        }
        request.executor.events.notice("That failed; starting the previous containers again ...");
        power::start_locked(request, &names, None).await.map(drop)
    };
    match back.await {
        Ok(()) if previous.is_empty() => error,
        Ok(()) => error.hint("the cluster is as it was before"),
        Err(also) => error.hint(format!(
            "going back failed too ({}); `kindrs start cluster --name {}` tries again",
            message(&also),
            request.name
        )),
    }
}

/// Ends a restore that was cut short, one way or the other.
pub(super) async fn recover(engine: &Engine, cluster: &Cluster) -> Result<()> {
    let Some((_, run)) = cluster.set_aside.first().and_then(|old| old.name().split_once(SET_ASIDE))
    else {
        return Ok(());
    };
    let is_new =
        |member: &&Member| member.container.labels.get(labels::RUN).is_some_and(|own| own == run);
    for new in cluster.nodes().filter(is_new) {
        if !new.never_started() && !new.is_unfinished().await? {
            return commit(engine, cluster).await;
        }
    }
    undo(engine, &cluster.name, run).await
}

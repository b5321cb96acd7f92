//! Taking a snapshot.

use futures::future::join_all;

use super::{Request, shrink};
use crate::actions::power;
use crate::error::{Hint, Result, combine, eyre, unless_interrupted};
use crate::snapshot::{Draft, Manifest};
use crate::state::Cluster;

pub async fn save(request: &Request<'_>, name: &str) -> Result<Manifest> {
    request.locked(async || save_locked(request, name).await).await
}

async fn save_locked(request: &Request<'_>, name: &str) -> Result<Manifest> {
    let cluster = request.cluster().await?;
    let spec = cluster.spec().await?;
    if let Some(node) = shrink::unfinished(request).await?.first() {
        return Err(eyre!("the making of {} was cut short", node.name())
            .hint("run `kindrs apply` with the cluster's config first"));
    }
    let running: Vec<_> = cluster.nodes().filter(|m| m.is_running()).map(|m| m.name()).collect();
    request.run(&request.context(&spec, &running).await?, &[power::check_durable]).await?;
    let unready = request.require_api().await.ok();

    let draft = Draft::of(request.engine, name, &cluster).await?;
    let fill = async {
        copy_paused(request, &cluster, &draft).await?;
        unless_interrupted(&request.executor.interrupt, draft.describe(name, &cluster, &spec)).await
    };
    let filled = fill.await;
    let manifest = draft.end(filled).await?;
    // After a long pause, leaders have to be elected again.
    if let Some(unready) = unready {
        request.settle(&unready).await.hint("the snapshot was saved")?;
    }
    Ok(manifest)
}

/// All nodes stand still together, so the copy is of one moment, as after a power cut.
async fn copy_paused(request: &Request<'_>, cluster: &Cluster, draft: &Draft) -> Result<()> {
    let (engine, running) = (request.engine, || cluster.nodes().filter(|m| m.is_running()));
    request.executor.events.notice("Copying the nodes, which pause meanwhile ...");
    let pause = async |member: &crate::state::Member| {
        engine.pause(member.node.id()).await.map(|()| member.node.id().clone())
    };
    let (mut paused, mut errors) = (Vec::new(), Vec::new());
    for result in join_all(running().map(pause)).await {
        result.map_or_else(|error| errors.push(error), |id| paused.push(id));
    }
    if errors.is_empty() {
        errors.extend(
            unless_interrupted(&request.executor.interrupt, draft.copy(cluster)).await.err(),
        );
    }
    let resumed = join_all(paused.iter().map(|id| engine.unpause(id))).await;
    combine(errors.into_iter().chain(resumed.into_iter().filter_map(Result::err)).collect())
}

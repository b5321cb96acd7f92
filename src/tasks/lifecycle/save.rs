//! Copying a cluster into a snapshot.

use futures::future::join_all;

use crate::error::{Result, all_ok, unless_interrupted, with_cleanup};
use crate::snapshot::{Draft, Manifest};
use crate::state::{Cluster, Member};
use crate::tasks::env::Env;
use crate::tasks::ids::TaskId;

pub async fn save(env: &Env, name: &str) -> Result<Manifest> {
    let cluster = env.cluster().await?;
    let spec = cluster.spec().await?;
    let draft = Draft::of(&env.engine, name, &cluster).await?;
    let fill = async {
        copy_paused(env, &cluster, &draft).await?;
        unless_interrupted(&env.executor.interrupt, draft.describe(name, &cluster, &spec)).await
    };
    let filled = fill.await;
    draft.end(filled).await
}

/// All nodes stand still together, so the copy is of one moment, as after a power cut.
async fn copy_paused(env: &Env, cluster: &Cluster, draft: &Draft) -> Result<()> {
    let running: Vec<_> = cluster.nodes().filter(|member| member.is_running()).collect();
    let pause = async |member: &&Member| env.engine.pause(member.node.id()).await;
    let copied = match all_ok(join_all(running.iter().map(pause)).await) {
        Ok(()) => env.once(TaskId::Copy, async || draft.copy(cluster).await).await,
        failed => failed,
    };
    let resume = async {
        let now = env.cluster().await?;
        let thaws = running.iter().filter_map(|member| now.member(member.name())).map(Member::thaw);
        all_ok(join_all(thaws).await)
    };
    with_cleanup(copied, resume.await)
}

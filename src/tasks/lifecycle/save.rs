//! Copying a cluster into a snapshot.

mod keyless;

use futures::future::join_all;

use self::keyless::Keyless;
use crate::base::deadline;
use crate::base::error::{Result, all_ok, message, unless_interrupted, with_cleanup};
use crate::health::workloads::Workloads;
use crate::pipeline::Handoff;
use crate::plan::available::Subject;
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::provision::ids::TaskId;
use crate::snapshot::{Draft, LeftOut, Manifest};
use crate::state::{Cluster, Member};

/// With a `setup` key, it becomes an entry of that cache.
pub async fn save(env: &Env, name: &str, setup: Option<&str>) -> Result<Manifest> {
    let cluster = env.cluster().await?;
    let (spec, interrupt) = (cluster.spec().await?, &env.executor.interrupt);
    let (draft, available) = tokio::join!(
        Draft::of(&env.engine, name, &cluster),
        unless_interrupted(interrupt, available(env, &cluster))
    );
    let draft = draft?;
    let fill = async {
        let available = match available {
            Ok(available) => available,
            Err(error) if setup.is_some() || interrupt.is_cancelled() => return Err(error),
            Err(error) => {
                env.events()
                    .warn(format!("a restore will not wait for workloads: {}", message(&error)));
                Vec::new()
            }
        };
        match setup {
            Some(_) => Box::pin(copy_keyless(env, &cluster, &draft)).await?,
            None => {
                let copy = async || draft.copy(&cluster, &LeftOut::default()).await;
                while_paused(env, &cluster, copy).await?;
            }
        }
        let described = draft.describe(name, &cluster, &spec, serde_json::to_string(&available)?);
        let mut manifest = unless_interrupted(interrupt, described).await?;
        if let Some(key) = setup {
            manifest.setup = Some(key.to_owned());
            // The key does not cover the load balancer's image, which a clone finds for itself.
            manifest.images.retain(|name, _| spec.node(name).is_some());
        }
        Ok(manifest)
    };
    let filled = fill.await;
    draft.end(filled).await
}

async fn available(env: &Env, cluster: &Cluster) -> Result<Vec<Subject>> {
    if !cluster.nodes().any(Member::is_running) {
        return Ok(Vec::new());
    }
    let ask = async { Workloads::of(&Existing::read(env, &[]).await?).await?.available().await };
    deadline::within(deadline::secs(15), "the API", ask).await
}

async fn copy_keyless(env: &Env, cluster: &Cluster, draft: &Draft) -> Result<()> {
    let interrupt = &env.executor.interrupt;
    let keyless = unless_interrupted(interrupt, Keyless::read(env)).await?;
    let objects = Handoff::default();
    let copy = async || keyless.copy(draft, cluster).await.map(|found| objects.put(found));
    while_paused(env, cluster, copy).await?;
    unless_interrupted(interrupt, keyless.finish(draft, cluster, objects.get()?)).await
}

/// All nodes stand still together, so the copy is of one moment, as after a power cut.
async fn while_paused(
    env: &Env,
    cluster: &Cluster,
    copy: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    let running: Vec<_> = cluster.nodes().filter(|member| member.is_running()).collect();
    let pause = async |member: &&Member| env.engine.pause(member.node.id()).await;
    let copied = match all_ok(join_all(running.iter().map(pause)).await) {
        Ok(()) => env.once(TaskId::Copy, copy).await,
        failed => failed,
    };
    let resume = async {
        let now = env.cluster().await?;
        let thaws = running.iter().filter_map(|member| now.member(member.name())).map(Member::thaw);
        all_ok(join_all(thaws).await)
    };
    with_cleanup(copied, resume.await)
}

//! Copying a cluster into a snapshot.

mod keyless;

use futures::future::join_all;

use self::keyless::Keyless;
use super::comeback;
use crate::base::error::{Result, all_ok, message, unless_interrupted, with_cleanup};
use crate::pipeline::Task;
use crate::provision::Env;
use crate::snapshot::{Draft, LeftOut, Manifest};
use crate::state::{Cluster, Member};

/// Saves a snapshot. With a `setup` key, it becomes an entry of the setup cache.
pub async fn save(env: &Env, name: &str, setup: Option<&str>) -> Result<Manifest> {
    let cluster = env.cluster().await?;
    let spec = cluster.spec().await?;
    let interrupt = &env.executor.interrupt;
    let (draft, available) = tokio::join!(
        Draft::of(&env.engine, name, &cluster),
        unless_interrupted(interrupt, comeback::working(env, &cluster))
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

async fn copy_keyless(env: &Env, cluster: &Cluster, draft: &Draft) -> Result<()> {
    let interrupt = &env.executor.interrupt;
    let keyless = unless_interrupted(interrupt, Keyless::read(env)).await?;
    let objects = while_paused(env, cluster, async || keyless.copy(draft, cluster).await).await?;
    unless_interrupted(interrupt, keyless.finish(draft, cluster, &objects)).await
}

/// All nodes stand still together, so the copy is of one moment, as after a power cut.
async fn while_paused<T>(
    env: &Env,
    cluster: &Cluster,
    copy: impl AsyncFn() -> Result<T>,
) -> Result<T> {
    let running: Vec<_> = cluster.nodes().filter(|member| member.is_running()).collect();
    let pause = async |member: &&Member| env.engine.pause(member.node.id()).await;
    let task = Task::new("copy", "Copying the nodes, which pause meanwhile").waits().within(3600);
    let copied = match all_ok(join_all(running.iter().map(pause)).await) {
        Ok(()) => env.once(task, copy).await,
        Err(error) => Err(error),
    };
    let resume = async {
        let now = env.cluster().await?;
        let thaws = running.iter().filter_map(|member| now.member(member.name())).map(Member::thaw);
        all_ok(join_all(thaws).await)
    };
    with_cleanup(copied, resume.await)
}

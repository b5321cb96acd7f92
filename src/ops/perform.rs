//! From a step to the tasks that carry it out.

use std::collections::BTreeMap;

use futures::future::try_join_all;

use crate::addons::registry;
use crate::base::error::{Result, bail};
use crate::config::ClusterSpec;
use crate::plan::{Removal, Step, Volumes, quorum};
use crate::provision::existing::Existing;
use crate::provision::{Env, balancer, endpoint};
use crate::speedups::{self, Occasion, Speedups};
use crate::state::{Depth, HostSettings, observe, remove_members};
use crate::tasks::commit;
use crate::tasks::create::Unfinished;
use crate::tasks::lifecycle::{power, reconfigure, replace, restore, settle};
use crate::tasks::membership::join::Joining;
use crate::tasks::membership::{drain, etcd_servers, leave, volumes};

/// Each step reads the containers anew, as earlier ones may have replaced them.
pub async fn perform(env: &Env, step: &Step) -> Result<()> {
    match step {
        Step::Warn(text) => {
            env.events().warn(text);
            Ok(())
        }
        Step::RemoveRemains(_) => {
            let cluster = env.cluster().await?;
            remove_members(cluster.all_members()).await?;
            match &cluster.roster {
                Some(roster) => roster.dissolve(&env.engine).await,
                None => Ok(()),
            }
        }
        Step::FinishCreation => Box::pin(finish_creation(env)).await,
        Step::MarkFinished(names) => {
            let cluster = env.cluster().await?;
            try_join_all(cluster.named(names)?.iter().map(|member| member.mark_finished()))
                .await
                .map(drop)
        }
        Step::CommitRestore => restore::commit(env).await,
        Step::UndoRestore { run } => restore::undo(env, run).await,
        Step::Start(names) => {
            power::start(env, names, &speedups::start::order(env, names).await?).await
        }
        Step::Stop(names) => power::stop(env, names).await,
        Step::CheckDurable(names) => power::check_durable(env, names).await,
        Step::AwaitApi { after_start: false } => settle::await_api(env, false).await,
        Step::AwaitApi { after_start: true } => {
            speedups::start::beside_api_wait(env, &BTreeMap::new(), settle::await_api(env, true))
                .await
        }
        Step::AwaitUsable(names) => settle::await_usable(env, names).await,
        Step::Replace { spec, name } => replace::replace(env, spec, name, None).await,
        Step::KeepReplacement(name) => replace::keep(env, name).await,
        Step::UndoReplacement(name) => replace::undo(env, name).await,
        Step::Commit { spec, .. } => commit_spec(env, spec).await,
        Step::Reconfigure { spec, .. } => reconfigure::reconfigure(env, spec).await,
        Step::StartRegistries { extras, .. } => {
            let host = HostSettings::of(&env.cluster().await?.control_plane()?.container);
            registry::run(env, extras, &host).await
        }
        Step::CreateBalancer(_) => balancer::create(env).await,
        Step::RemoveBalancer(name) => remove_members([env.cluster().await?.get(name)?]).await,
        Step::PointAtBalancer => endpoint::point_all(&Existing::read(env, &[]).await?).await,
        Step::PointApiServer { spec, name } => etcd_servers::point(env, spec, name).await,
        Step::Join { spec, names } => Box::pin(join(env, spec, names)).await,
        Step::FinishJoin(name) => Joining::finish(env, name).await,
        Step::SetSchedulable { name, schedulable } => {
            let mut spec = env.cluster().await?.stored().await?;
            spec.set_schedulable(name, *schedulable);
            commit_spec(env, &spec).await
        }
        Step::Drain { names, pods } => drain::drain(env, names, *pods).await,
        Step::Uncordon => drain::uncordon(Existing::read(env, &[]).await?.api().await?).await,
        Step::CheckQuorum(names) => {
            quorum::check_removal(&observe(&env.engine, &env.name, Depth::members()).await?, names)
        }
        Step::CheckVolumes(names) => volumes::check(env, names).await,
        // Volumes that name a node which never joined are those of a lost namesake.
        Step::Remove { names, why: Removal::Unfinished } => {
            leave::remove(env, names, Volumes::Keep).await
        }
        Step::Remove { names, .. } => leave::remove(env, names, Volumes::Delete).await,
        Step::Reinstate(name) => leave::reinstate(env, name).await,
        Step::Forget { name, group, volumes } => leave::forget(env, name, *group, *volumes).await,
        // It comes last, and its operation begins it once the lock is free.
        Step::CreateCluster(_) => Ok(()),
        // These need something that only their own operation has.
        Step::Observe | Step::Restore | Step::Upgrade(_) => {
            bail!("this command cannot {step}; this is a bug in kindrs")
        }
    }
}

async fn finish_creation(env: &Env) -> Result<()> {
    let unfinished = Unfinished::take_over(env).await?;
    let siblings = unfinished.siblings();
    let mut sequence = unfinished.sequence();
    sequence.extensions.push(&siblings);
    speedups::undo_earlier(&mut sequence);
    sequence.run(env, unfinished.host.clone()).await?.into_result().map(drop)
}

async fn join(env: &Env, spec: &ClusterSpec, names: &[String]) -> Result<()> {
    // A cluster that was made without the cache stays so.
    let has_prepared = env.cluster().await?.nodes().any(|node| node.prepared().next().is_some());
    let speedups = Speedups::choose(Occasion::Join { uses_cache: env.uses_cache && has_prepared })?;
    let joining = Joining::begin(env, spec, names).await?;
    let siblings = joining.siblings();
    let (mut graph, base) = joining.graph();
    let mut extensions = speedups.extend_join(&mut graph, names, &base);
    extensions.push(&siblings);
    joining.run(graph, extensions).await
}

async fn commit_spec(env: &Env, spec: &ClusterSpec) -> Result<()> {
    let existing = Existing::read(env, &[]).await?;
    env.once(commit::task(), async || commit::commit(&existing, spec).await).await
}

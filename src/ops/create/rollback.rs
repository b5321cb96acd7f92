//! Cleaning up after a create that has failed.

use std::path::{Path, PathBuf};

use futures::future::join_all;

use crate::base::error::{self, Hint, Report, Result, all_ok, message};
use crate::clone::Original;
use crate::config::ClusterSpec;
use crate::engine::Engine;
use crate::ops::logs;
use crate::provision::Env;
use crate::snapshot::Damaged;
use crate::state::{Cluster, Roster, labels, remove_filled};

/// What becomes of a failed attempt.
#[derive(Clone, Copy, Default)]
pub struct OnFailure<'a> {
    /// Keep its containers.
    pub retain: bool,
    /// Where its logs go, if not to a temporary directory.
    pub logs: Option<&'a Path>,
}

/// Damage may have made a clone fail before its check was reached.
pub(super) async fn blame_snapshot(env: &Env, original: Original<'_>, error: Report) -> Report {
    if error::is::<Damaged>(&error) {
        return error;
    }
    let check = Box::pin(original.snapshot.verify(&env.engine));
    let checked = error::unless_interrupted(&env.executor.interrupt, check).await;
    checked.err().filter(error::is::<Damaged>).unwrap_or(error)
}

/// Removes what this run made, and only that: another may have won a race for the name.
pub(super) async fn roll_back(
    env: &Env,
    spec: &ClusterSpec,
    mut error: Report,
    OnFailure { retain, logs }: OnFailure<'_>,
) -> Report {
    let name = &env.name;
    let remove = format!("`kindrs delete cluster --name {name}`");
    // The nodes' logs have nothing to add to a damaged snapshot.
    if !retain
        && !error::is::<Damaged>(&error)
        && let Some(Some(dir)) =
            env.executor.interrupt.run_until_cancelled(save_logs(env, logs)).await
    {
        error = error.hint(format!("the nodes' logs are in {}", dir.display()));
    }
    match remove_made(env, spec, retain).await {
        Ok(0) => error,
        Ok(_) if retain => error.hint(format!(
            "the nodes were kept: collect their logs with `kindrs export logs --name {name}`, and \
             remove them with {remove}"
        )),
        Ok(_) => error.hint("the nodes were removed; --retain keeps them for inspection"),
        Err(failure) => {
            error.hint(format!("some containers are left ({}); run {remove}", message(&failure)))
        }
    }
}

/// Returns how many of the cluster's members the run has made.
async fn remove_made(env: &Env, spec: &ClusterSpec, retain: bool) -> Result<usize> {
    let on = async |engine: Result<Engine>| {
        let engine = engine?;
        let made = engine.list_containers(labels::RUN, Some(&env.run)).await?;
        let count = made.iter().filter(|one| one.labels.contains_key(labels::CLUSTER)).count();
        if !retain || count == 0 {
            remove_filled(&engine, &env.name, &made).await?;
        }
        Result::<_>::Ok(count)
    };
    let Some(roster) = Roster::of(spec, &Roster::network_of(&env.run)) else {
        return on(Ok(env.engine.clone())).await;
    };
    let engines = roster.connect(&env.engine).await.into_iter();
    let counts = join_all(engines.map(|(_, engine)| on(engine))).await;
    let count = counts.iter().flatten().sum();
    all_ok(counts)?;
    if !retain || count == 0 {
        roster.dissolve(&env.engine).await?;
    }
    Ok(count)
}

async fn save_logs(env: &Env, dir: Option<&Path>) -> Option<PathBuf> {
    let mut cluster = Cluster::find(&env.engine, &env.name).await.ok()??;
    cluster.members.retain(|m| m.label(labels::RUN) == Some(&env.run) && !m.never_started());
    cluster.nodes().next()?;
    logs::salvage(&env.engine, &cluster, dir).await.ok()
}

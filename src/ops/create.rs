//! Creating a cluster.

use std::fmt;
use std::path::{Path, PathBuf};

use futures::future::join_all;

use super::mount_sources::MountSources;
use super::transaction::{self, Request, Transaction};
use super::{doctor, logs};
use crate::addons::addresses;
use crate::base::error::{self, Hint, Report, Result, WrapErr, all_ok, message};
use crate::config::{ClusterSpec, Extras};
use crate::engine::Engine;
use crate::plan::Step;
use crate::provision::{Env, access};
use crate::snapshot::Damaged;
use crate::state::{Cluster, HostSettings, Member, Roster, labels, remove_filled};
use crate::tasks::bootstrap::{self, Created, Origin};
use crate::{kubeconfig, render};

/// What becomes of a failed attempt.
#[derive(Clone, Copy, Default)]
pub struct OnFailure<'a> {
    /// Keep its containers.
    pub retain: bool,
    /// Where its logs go, if not to a temporary directory.
    pub logs: Option<&'a Path>,
}

/// The only failure that leaves the cluster.
#[derive(Debug)]
pub struct NoKubeconfig(Report);

impl fmt::Display for NoKubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the cluster is up, but its kubeconfig was not written")
    }
}

impl std::error::Error for NoKubeconfig {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.as_ref())
    }
}

/// A wait of zero ends it once all nodes have joined. Unless it fails, the kubeconfig has its entry.
pub(super) async fn create(
    request: &Request<'_>,
    mut spec: ClusterSpec,
    origin: Origin<'_>,
    on_failure: OnFailure<'_>,
) -> Result<Created> {
    let &Request { engine, name, kubeconfig, .. } = request;
    spec.extras.fill_stored(&Extras::default())?;
    spec.place();
    check(request, &spec).await?;
    addresses::reserve(engine, &HostSettings::from_environment(Some(engine)).network, &mut spec)
        .await?;
    let sources = MountSources::make(engine, &spec);
    let tx = Transaction::new(request);
    let lock = async |front: &Engine, image: &str| {
        tx.lock(front, image).await?;
        ensure_absent(engine, &spec).await?;
        match request.reapers {
            Some(reapers) => Box::pin(reapers.post(&tx.env, &spec, front, image)).await,
            None => Ok(()),
        }
    };
    let created = match Box::pin(bootstrap::create(&tx.env, &spec, origin, lock)).await {
        Ok(Created::WaitExpired(error)) => Created::WaitExpired(transaction::kept(error, name)),
        Ok(created) => created,
        Err(error) => {
            let error = blame_snapshot(&tx.env, origin, error).await;
            let error = roll_back(&tx.env, &spec, error, on_failure).await;
            sources.remove_unused(&tx.env).await;
            return tx.end(Err(error)).await;
        }
    };
    if !matches!(origin, Origin::Empty) {
        tx.unlock_quickly().await;
    }
    let export = async {
        access::export(engine, &Cluster::open(engine, name).await?, false, kubeconfig).await
    };
    let (exported, created) = tokio::join!(export, tx.end(Ok(created)));
    exported
        .map_err(|cause| Report::new(NoKubeconfig(cause)))
        .hint(format!("once that is fixed, run `kindrs export kubeconfig --name {name}`"))?;
    created
}

/// Carries out a plan's `Step::CreateCluster`, which takes a transaction of its own.
pub(super) async fn if_planned(request: &Request<'_>, steps: &[Step]) -> Result<()> {
    let Some(Step::CreateCluster(spec)) = steps.last() else { return Ok(()) };
    match create(request, (**spec).clone(), Origin::Empty, OnFailure::default()).await? {
        Created::Usable(_) => Ok(()),
        Created::WaitExpired(error) => Err(error),
    }
}

/// Everything that can be refused before anything is made.
async fn check(request: &Request<'_>, spec: &ClusterSpec) -> Result<()> {
    let (engine, events) = (request.engine, &request.executor.events);
    ensure_absent(engine, spec).await?;
    kubeconfig::check(request.kubeconfig)?;
    render::check::check(spec)?;
    doctor::preflight(engine, spec, events).await?;
    let address = spec.networking.api_server_address;
    if !address.is_loopback() {
        events.warn(format!(
            "the API server listens on {address}, where other machines can reach it"
        ));
    }
    if spec.spans_engines() {
        events.notice("Across engines, there are no ReadWriteMany volumes and no snapshots.");
    }
    Ok(())
}

async fn ensure_absent(own: &Engine, spec: &ClusterSpec) -> Result<()> {
    Cluster::ensure_absent(own, spec.name.as_str()).await?;
    for other in &spec.engines {
        let absent = Cluster::ensure_absent(&own.peer(other).await?, spec.name.as_str()).await;
        absent.wrap_err_with(|| format!("on the engine {}", other.name))?;
    }
    Ok(())
}

/// Damage may have made a clone fail before its check was reached.
async fn blame_snapshot(env: &Env, origin: Origin<'_>, error: Report) -> Report {
    let Origin::Clone(original) = origin else { return error };
    if error::is::<Damaged>(&error) {
        return error;
    }
    let check = Box::pin(original.snapshot.verify(&env.engine));
    let checked = error::unless_interrupted(&env.executor.interrupt, check).await;
    checked.err().filter(error::is::<Damaged>).unwrap_or(error)
}

/// Removes what this run made, and only that: another may have won a race for the name.
async fn roll_back(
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

/// Returns how many containers the run has made.
async fn remove_made(env: &Env, spec: &ClusterSpec, retain: bool) -> Result<usize> {
    let on = async |engine: Result<Engine>| {
        let engine = engine?;
        let made = engine.list_containers(labels::RUN, Some(&env.run)).await?;
        if !retain || made.is_empty() {
            remove_filled(&engine, &env.name, &made).await?;
        }
        Result::<_>::Ok(made.len())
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
    let cluster = Cluster::find(&env.engine, &env.name).await.ok()??;
    let has_logs = |m: &&Member| m.label(labels::RUN) == Some(&env.run) && !m.never_started();
    let nodes: Vec<_> = cluster.nodes().filter(has_logs).map(|m| m.node.clone()).collect();
    if nodes.is_empty() {
        return None;
    }
    logs::salvage(&env.engine, &nodes, dir).await.ok()
}

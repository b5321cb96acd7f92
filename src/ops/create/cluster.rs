//! Putting the create sequence together, and running it under the cluster's lock.

use std::cell::Cell;

use super::rollback::{OnFailure, blame_snapshot, roll_back};
use crate::addons::addresses;
use crate::addons::kept_logs::KeptLogs;
use crate::base::error::{Hint, Result, WrapErr};
use crate::clone::{Cloning, Original};
use crate::config::{ClusterSpec, Extras};
use crate::engine::Engine;
use crate::ops::doctor;
use crate::ops::mount_sources::MountSources;
use crate::ops::transaction::{self, Request, Transaction};
use crate::provision::access;
use crate::provision::new_nodes::NewNodes;
use crate::speedups::{Occasion, Speedups};
use crate::state::{Cluster, HostSettings};
use crate::tasks::create::{Outcome, Sequence, add_optional_addons};
use crate::{image, kubeconfig, render};

/// What a new cluster starts with.
#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    Empty,
    /// A setup follows, which begins by loading these images.
    Setup {
        images: &'a [String],
        loaded: &'a Cell<bool>,
    },
    Clone(Original<'a>),
}

/// A wait of zero ends this once all nodes have joined. The outcome is `Incomplete` only if the kubeconfig
/// could not be written.
pub(super) async fn make(
    request: &Request<'_>,
    mut spec: ClusterSpec,
    origin: Origin<'_>,
    on_failure: OnFailure<'_>,
) -> Result<Outcome> {
    let &Request { engine, name, kubeconfig, .. } = request;
    spec.extras.fill_stored(&Extras::default())?;
    spec.place();
    let tx = Transaction::new(request);
    let uses_cache = tx.env.uses_cache;
    let speedups = Speedups::choose(match origin {
        Origin::Setup { images: images @ [_, ..], loaded } => {
            Occasion::Create { uses_cache, preload: Some((images, loaded)) }
        }
        Origin::Empty | Origin::Setup { .. } => Occasion::Create { uses_cache, preload: None },
        Origin::Clone(_) => Occasion::Clone,
    })?;
    check(request, &spec).await?;
    addresses::reserve(engine, &HostSettings::from_environment(Some(engine)).network, &mut spec)
        .await?;
    let sources = MountSources::make(engine, &spec);
    let original = if let Origin::Clone(original) = origin { Some(original) } else { None };
    let outcome = match Box::pin(run_sequence(request, &tx, &spec, original, &speedups)).await {
        Ok(Outcome::WaitExpired(error)) => Outcome::WaitExpired(transaction::kept(error, name)),
        Ok(outcome) => outcome,
        Err(mut error) => {
            if let Some(original) = original {
                error = blame_snapshot(&tx.env, original, error).await;
            }
            let error = roll_back(&tx.env, &spec, error, on_failure).await;
            sources.remove_unused(&tx.env).await;
            return tx.end(Err(error)).await;
        }
    };
    let export = async {
        access::export(engine, &Cluster::open(engine, name).await?, false, kubeconfig).await
    };
    let (exported, outcome) = tokio::join!(export, tx.end(Ok(outcome)));
    let exported = exported
        .wrap_err("the cluster is up, but its kubeconfig was not written")
        .hint(format!("once that is fixed, run `kindrs export kubeconfig --name {name}`"));
    exported.map_or_else(|error| Ok(Outcome::Incomplete(error)), |_| outcome)
}

async fn run_sequence(
    request: &Request<'_>,
    tx: &Transaction<'_>,
    spec: &ClusterSpec,
    original: Option<Original<'_>>,
    speedups: &Speedups<'_>,
) -> Result<Outcome> {
    let env = &tx.env;
    let cloning = original.map(|original| Cloning::new(request.engine, original, spec));
    let mut sequence = Sequence::new(spec);
    sequence.work.replace(sequence.base.lock, async |new, _| lock(request, tx, new).await);
    add_optional_addons(&mut sequence, cloning.is_none());
    if let Some(cloning) = &cloning {
        cloning.extend(&mut sequence);
    }
    if request.keeps_logs {
        sequence.extensions.push(&KeptLogs);
    }
    speedups.extend(&mut sequence);
    sequence.run(env, HostSettings::for_new(&env.engine, spec, &env.run)).await
}

async fn lock(request: &Request<'_>, tx: &Transaction<'_>, new: &NewNodes<'_>) -> Result<()> {
    let NewNodes { env, spec, .. } = *new;
    let primary = env.engine_of(spec, &spec.load_balancer_name()).await?;
    let first = new.image_of(new.first_name()?)?;
    let image = image::share(&first.engine, &first.name, &primary, &env.progress()).await?;
    tx.lock(&primary, &image).await?;
    ensure_absent(request.engine, spec).await?;
    match request.reapers {
        Some(reapers) => Box::pin(reapers.post(env, spec, &primary, &image)).await,
        None => Ok(()),
    }
}

/// Refuses all that can be refused before anything is made.
async fn check(request: &Request<'_>, spec: &ClusterSpec) -> Result<()> {
    let engine = request.engine;
    let events = &request.executor.events;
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

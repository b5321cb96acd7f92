//! Making a cluster match a config.

use std::cell::RefCell;

use super::create::{Recipe, create};
use super::doctor;
use super::mount_sources::MountSources;
use super::perform::perform;
use super::transaction::Request;
use crate::addons::{addresses, registry};
use crate::base::error::Result;
use crate::config::{ClusterSpec, Loaded};
use crate::plan::apply::Wanted;
use crate::plan::{self, Planner, Step, Volumes};
use crate::setup::{Update, entry, survey, update};
use crate::speedups;
use crate::state::{Cluster, Depth, Lock, Observed, observe, watcher};
use crate::tasks::lifecycle::power;

#[derive(Clone, Copy)]
pub struct Options {
    pub dry_run: bool,
    pub workers_only: bool,
    pub prune: bool,
    pub volumes: Volumes,
}

/// Calls `show` with each entry of the plan before anything is done about it. Returns whether there
/// was any.
pub async fn apply(
    request: &Request<'_>,
    mut loaded: Loaded,
    options: Options,
    show: impl Fn(&str) -> Result<()>,
) -> Result<bool> {
    let &Request { engine, name, .. } = request;
    let shown = RefCell::new(Vec::new());
    let decide = |p: &mut Planner<'_>, wanted: &Wanted| {
        plan::apply::plan(p, wanted)?;
        // A later round plans again what an earlier one has shown.
        for entry in p.steps().iter().flat_map(Step::entries) {
            if !shown.borrow().contains(&entry) {
                show(&entry)?;
                shown.borrow_mut().push(entry);
            }
        }
        wanted.permits(p.steps())
    };
    let cluster = Cluster::find(engine, name).await?;
    match &cluster {
        Some(cluster) => cluster.ensure_ours().and_then(|()| cluster.ensure_whole())?,
        None => Lock::ensure_free(engine, name).await?,
    }
    watcher::wake(engine, name).await?;
    adopt(request, &mut loaded).await?;
    let Loaded { spec: config, setup, .. } = loaded;
    if cluster.is_some() {
        doctor::check_change(engine, &config, &request.executor.events).await?;
    }
    // A creation surveys the setup itself.
    let is_surveyed = options.dry_run || cluster.is_some();
    let inputs = if is_surveyed { survey(&request.env(), &setup).await? } else { Vec::new() };
    let steps = if options.dry_run || cluster.is_none() {
        let wanted = complete(request, config, options).await?;
        // If it comes to exist meanwhile, `create` refuses.
        let now = if options.dry_run {
            observe(engine, name, Depth::members()).await?
        } else {
            Observed::nothing(name)
        };
        let mut planner = Planner::new(&now, &now, &[]);
        decide(&mut planner, &wanted)?;
        let mut certain = planner.steps().iter().take_while(|step| **step != Step::Observe);
        if let Some(check) = certain.find(|step| matches!(step, Step::CheckVolumes(_))) {
            Box::pin(perform(&request.env(), check)).await?;
        }
        planner.into_steps()
    } else {
        let sources = MountSources::make(engine, &config);
        let converge = request.change(async |tx| {
            let wanted = complete(request, config, options).await?;
            tx.converge(Depth::members(), |p| decide(p, &wanted)).await?;
            if tx.has_begun(|step| matches!(step, Step::Start(_))) {
                power::open_ports(&tx.env).await?;
            }
            Ok(tx.steps())
        });
        let converged = converge.await;
        if converged.is_err() {
            sources.remove_unused(&request.env()).await;
        }
        converged?
    };
    let differs = !shown.borrow().is_empty();
    if let Some(Step::CreateCluster(spec)) = steps.last() {
        setup.steps.iter().try_for_each(|step| show(&entry(step)))?;
        if !options.dry_run {
            let recipe = Recipe::Config { spec: spec.clone(), setup, cache: Default::default() };
            create(request, recipe, Default::default()).await?.into_result()?;
        }
        return Ok(true);
    }
    let delete_volumes = options.volumes == Volumes::Delete;
    let wishes = Update { dry_run: options.dry_run, prune: options.prune, delete_volumes };
    let env = &request.env();
    let update = Box::pin(update(env, &setup, &inputs, &steps, wishes, &show));
    let has_updated = match options.dry_run || setup.steps.is_empty() {
        true => update.await?,
        false => speedups::during_setup(env, update).await?,
    };
    Ok(has_updated || differs)
}

/// Adds to a config what it leaves to the cluster.
async fn adopt(request: &Request<'_>, loaded: &mut Loaded) -> Result<()> {
    // The plan refuses a cluster that has served and whose spec cannot be read.
    let stored = observe(request.engine, request.name, Depth::Containers).await?.stored;
    for flag in loaded.adopt(stored.as_ref().ok())? {
        let name = flag.name();
        let off = flag.off();
        request.executor.events.notice(format!("Keeping what {name} turned on; {off} ends that."));
    }
    Ok(())
}

/// Adds to a config what only the engine knows.
async fn complete(
    request: &Request<'_>,
    mut spec: ClusterSpec,
    options: Options,
) -> Result<Wanted> {
    let &Request { engine, name, .. } = request;
    if let Ok(stored) = observe(engine, name, Depth::Containers).await?.stored
        && let Some(any) = Cluster::open(engine, name).await?.containers().next()
    {
        spec.service_addresses = stored.service_addresses;
        addresses::reserve(engine, &any.network, &mut spec).await?;
    }
    let stopped_registries = registry::stopped(engine, &spec.extras).await?;
    Ok(Wanted {
        spec,
        workers_only: options.workers_only,
        prune: options.prune,
        volumes: options.volumes,
        stopped_registries,
    })
}

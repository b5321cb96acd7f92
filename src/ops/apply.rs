//! Making a cluster match a config.

use std::cell::{Cell, RefCell};

use super::doctor;
use super::prepare::{Recipe, prepare};
use super::setup::{OwnKubeconfig, kept};
use super::transaction::Request;
use crate::config::setup::{Setup, SetupStep};
use crate::config::{ClusterSpec, Loaded};
use crate::error::{Result, message};
use crate::plan::apply::Wanted;
use crate::plan::setup::{Inputs, Ledger};
use crate::plan::{self, Planner, Step};
use crate::services::{addresses, registry};
use crate::state::{Cluster, Depth, Lock, Observed, observe};
use crate::tasks::lifecycle::power;
use crate::tasks::setup::{Installer, recorded, survey};

#[derive(Clone, Copy)]
pub struct Options {
    pub dry_run: bool,
    pub workers_only: bool,
    pub prune: bool,
}

/// Calls `show` with each entry of the plan before anything is done about it. Returns whether there
/// was any.
pub async fn apply(
    request: &Request<'_>,
    Loaded { spec: config, setup, .. }: Loaded,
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
        Some(cluster) => {
            cluster.ensure_ours()?;
            cluster.ensure_whole()?;
            doctor::check_change(engine, &config, &request.executor.events).await?;
        }
        None => Lock::ensure_free(engine, name).await?,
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
        planner.into_steps()
    } else {
        let converge = request.change(async |tx| {
            let wanted = complete(request, config, options).await?;
            tx.converge(Depth::members(), |p| decide(p, &wanted)).await?;
            if tx.has_begun(|step| matches!(step, Step::Start(_))) {
                power::open_ports(&tx.env).await?;
            }
            Ok(tx.steps())
        });
        converge.await?
    };
    let differs = !shown.borrow().is_empty();
    let announce =
        |step: &SetupStep| show(&format!("setup  step {}: {}", step.number, step.action));
    if let Some(Step::CreateCluster(spec)) = steps.last() {
        setup.steps.iter().try_for_each(announce)?;
        if !options.dry_run {
            let recipe = Recipe::Config { spec: spec.clone(), setup, cache: Default::default() };
            prepare(request, recipe, Default::default()).await?.into_result()?;
        }
        return Ok(true);
    }
    Ok(Box::pin(update_setup(request, &setup, &inputs, &steps, options, announce)).await?
        || differs)
}

/// Runs the steps that are due after these `changes` to the cluster. Returns whether there were any.
async fn update_setup(
    request: &Request<'_>,
    setup: &Setup,
    inputs: &[Inputs],
    changes: &[Step],
    options: Options,
    announce: impl Fn(&SetupStep) -> Result<()>,
) -> Result<bool> {
    if setup.steps.is_empty() {
        return Ok(false);
    }
    let env = request.env();
    let recorded = match recorded(&env).await {
        // A stopped cluster cannot say.
        Err(error) if options.dry_run => {
            env.events().warn(format!("{}; the plan lists them all", message(&error)));
            Vec::new()
        }
        read => read?,
    };
    let has_new_nodes =
        changes.iter().any(|step| matches!(step, Step::Join { .. } | Step::FinishJoin(_)));
    let (mut ledger, any) = (Ledger::new(recorded, inputs, has_new_nodes), Cell::new(false));
    let announce = |step: &SetupStep| {
        any.set(true);
        announce(step)
    };
    if options.dry_run {
        let mut due = setup
            .steps
            .iter()
            .zip(inputs)
            .filter(|(step, inputs)| ledger.is_due(&step.action, inputs));
        due.try_for_each(|(step, _)| announce(step))?;
    } else {
        let kubeconfig = OwnKubeconfig::write(&env).await?;
        let mut installer = Installer::new(&env, setup, ledger, &kubeconfig.path).await?;
        installer
            .run(0..setup.steps.len(), announce)
            .await
            .map_err(|error| kept(error, request.name))?;
    }
    Ok(any.get())
}

/// Adds to a config what only the engine and the cluster know.
async fn complete(
    request: &Request<'_>,
    mut spec: ClusterSpec,
    options: Options,
) -> Result<Wanted> {
    let &Request { engine, name, .. } = request;
    // The plan refuses a cluster that has served and whose spec cannot be read.
    if let Ok(stored) = observe(engine, name, Depth::Containers).await?.stored
        && let Some(any) = Cluster::open(engine, name).await?.containers().next()
    {
        spec.extras.fill_stored(&stored.extras)?;
        spec.service_addresses = stored.service_addresses;
        addresses::reserve(engine, &any.network, &mut spec).await?;
    }
    let stopped_registries = registry::stopped(engine, &spec.extras).await?;
    Ok(Wanted {
        spec,
        workers_only: options.workers_only,
        prune: options.prune,
        stopped_registries,
    })
}

//! Making a cluster match a config.

use std::cell::RefCell;

use super::transaction::Request;
use super::{create, doctor};
use crate::config::ClusterSpec;
use crate::error::Result;
use crate::plan::apply::Wanted;
use crate::plan::{self, Planner, Step};
use crate::services::{addresses, registry};
use crate::state::{Cluster, Depth, Lock, Observed, observe};
use crate::tasks::lifecycle::power;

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
    config: ClusterSpec,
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
            doctor::check_mounts(engine, &config, &request.executor.events)?;
        }
        None => Lock::ensure_free(engine, name).await?,
    }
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
    if !options.dry_run {
        create::if_planned(request, &steps).await?;
    }
    Ok(!shown.borrow().is_empty())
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

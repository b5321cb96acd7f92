//! Making a cluster match a config.

mod changes;
mod converge;

pub use self::changes::Changes;
use self::changes::plan;
use self::converge::converge;
use super::{Request, create, delete};
use crate::actions;
use crate::config::ClusterSpec;
use crate::error::{Hint, Result, eyre};
use crate::state::{Cluster, Lock};

#[derive(Clone, Copy)]
pub struct Options {
    pub dry_run: bool,
    pub workers_only: bool,
    pub prune: bool,
}

/// Calls `show` before anything is touched.
pub async fn apply(
    request: &Request<'_>,
    wanted: ClusterSpec,
    options: Options,
    show: impl Fn(&Changes) -> Result<()>,
) -> Result<Changes> {
    let cluster = Cluster::find(request.engine, request.name).await?;
    let mut exists = false;
    if let Some(cluster) = &cluster {
        cluster.ensure_ours()?;
        exists = !cluster.is_half_made().await?;
    }
    if !exists {
        return anew(request, wanted, cluster, options, show).await;
    }
    let decide = async || {
        let mut wanted = wanted.clone();
        wanted.extras.fill_stored(&request.spec().await?.extras)?;
        let changes = plan(request, &wanted, options).await?;
        show(&changes)?;
        if !changes.diff.remove.is_empty() && !options.prune {
            return Err(eyre!("the config lacks {}", changes.diff.remove.join(", "))
                .hint("--prune removes such nodes, with the data on them"));
        }
        Ok((changes, wanted))
    };
    if options.dry_run {
        return Ok(decide().await?.0);
    }
    request
        .change(async || {
            let (changes, wanted) = decide().await?;
            if changes.is_empty() {
                request.lift_cordons().await;
            } else {
                converge(request, &changes, &wanted, options).await?;
            }
            Ok(changes)
        })
        .await
}

async fn anew(
    request: &Request<'_>,
    wanted: ClusterSpec,
    remains: Option<Cluster>,
    options: Options,
    show: impl Fn(&Changes) -> Result<()>,
) -> Result<Changes> {
    if options.workers_only {
        return Err(eyre!("cluster {:?} has no control plane for workers to join", request.name)
            .hint("leave out --workers-only to create it"));
    }
    Lock::ensure_free(request.engine, request.name).await?;
    let remains: Vec<_> = remains.iter().flat_map(Cluster::containers).cloned().collect();
    let changes = Changes {
        clear: remains.iter().map(|container| container.name.clone()).collect(),
        create: actions::targets(&wanted).into_iter().map(|target| target.name).collect(),
        ..Changes::default()
    };
    show(&changes)?;
    if options.dry_run {
        return Ok(changes);
    }
    // The holder of the lock may have finished since the nodes were looked at.
    if !remains.is_empty() && !request.cluster().await?.is_half_made().await? {
        return Err(eyre!("another kindrs command has just created cluster {:?}", request.name)
            .hint("try again"));
    }
    delete::containers(request.engine, &remains).await?;
    let how =
        create::Options { wait: None, retain: false, kubeconfig: request.kubeconfig, logs: None };
    match create::create(request.engine, request.executor, wanted, &how).await? {
        create::Created::Usable(_) => Ok(changes),
        create::Created::WaitExpired(error) => Err(error),
    }
}

//! Taking the baseline that a reset returns to.

use std::time::Duration;

use super::transaction::Request;
use crate::base::error::{Result, WrapErr, message, unless_interrupted};
use crate::base::verbose;
use crate::pipeline::Task;
use crate::plan;
use crate::reset::{self, Extent, Unsupported};
use crate::state::{Cluster, Depth};

/// Makes the cluster's present state its baseline.
pub async fn create(request: &Request<'_>) -> Result<()> {
    let take = request.locked(async |tx| {
        tx.converge(Depth::Containers, plan::snapshot::before_saving).await?;
        let take = async || reset::take(tx.env.cluster().await?, Extent::Any).await;
        tx.env
            .once(Task::new("baseline", "Copying objects and volumes").waits().unbounded(), take)
            .await
    });
    take.await.wrap_err_with(|| format!("cannot give cluster {:?} a baseline", request.name))
}

/// Takes the baseline of a cluster that has just been made or restored. It works without one, so a failure
/// is only a warning. Without a wait, controllers would still be making what the baseline has to hold.
pub(super) async fn take_first(request: &Request<'_>, extent: Extent) {
    if request.wait == Some(Duration::ZERO) {
        return;
    }
    let take =
        async { reset::take(Cluster::open(request.engine, request.name).await?, extent).await };
    match unless_interrupted(&request.executor.interrupt, Box::pin(take)).await {
        Err(error) if crate::base::error::is::<Unsupported>(&error) => {
            tracing::debug!(target: verbose::STEPS, "no baseline: {}", message(&error));
        }
        Err(error) => request.executor.events.warn(format!(
            "`kindrs reset` will not work until `kindrs create baseline` has: {}",
            message(&error)
        )),
        Ok(()) => {}
    }
}

//! Moving a cluster to another node image.

use std::cell::Cell;

use super::perform;
use super::transaction::{Request, Transaction};
use crate::base::error::{Hint, Result, unless_interrupted};
use crate::image;
use crate::plan::{self, Step, UpgradeStep};
use crate::provision::access;
use crate::speedups;
use crate::state::Depth;
use crate::tasks::lifecycle::release::Release;
use crate::tasks::lifecycle::{power, upgrade};

/// Returns whether there was anything to do. Run again after a failure, it goes on where it was.
pub async fn upgrade(
    request: &Request<'_>,
    image: &str,
    progress: &image::Progress,
) -> Result<bool> {
    request
        .change(async |tx| {
            let spec = tx.env.cluster().await?.spec().await?;
            let opening = Release::open(request.engine, &spec, image, progress);
            let release = unless_interrupted(&tx.env.executor.interrupt, opening).await?;
            let has_begun = Cell::new(false);
            let result = roll_out(tx, &release, &has_begun).await;
            release.close().await;
            if !has_begun.get() {
                return result.map(|()| false);
            }
            result.hint("the same command goes on from where this one stopped")?;
            // kubeadm has renewed the admin's certificate.
            access::refresh(request.engine, &tx.env.cluster().await?, request.kubeconfig).await?;
            Ok(true)
        })
        .await
}

async fn roll_out(tx: &Transaction<'_>, release: &Release, has_begun: &Cell<bool>) -> Result<()> {
    let perform = async |step: &Step| match step {
        Step::Upgrade(step) => {
            let work = upgrade::perform(&tx.env, release, step, has_begun);
            match step {
                UpgradeStep::Components { name, .. } => {
                    speedups::during_upgrade(&tx.env, name, work).await
                }
                _ => work.await,
            }
        }
        other => perform::perform(&tx.env, other).await,
    };
    tx.converge_with(Depth::members(), |p| plan::upgrade::plan(p, &release.target), perform)
        .await?;
    power::open_ports(&tx.env).await
}

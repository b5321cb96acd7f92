//! Taking a snapshot, and bringing a cluster back to one.

use super::baseline;
use super::perform;
use super::transaction::{Request, Transaction};
use crate::base::error::{Hint, Result, WrapErr, message};
use crate::kubeconfig;
use crate::plan::{self, Step};
use crate::provision::access;
use crate::reset::Extent;
use crate::snapshot::{Manifest, Snapshot};
use crate::state::{Cluster, Depth};
use crate::tasks::lifecycle::{power, restore, save, settle};

/// Saves a snapshot. With a `setup` key, it becomes an entry of the setup cache.
pub async fn save(request: &Request<'_>, name: &str, setup: Option<&str>) -> Result<Manifest> {
    request
        .locked(async |tx| {
            tx.env.cluster().await?.ensure_on_one_engine()?;
            tx.converge(Depth::members(), plan::snapshot::before_saving).await?;
            let manifest = save::save(&tx.env, name, setup).await?;
            let settled = tx.converge(Depth::Containers, plan::snapshot::after_saving).await;
            settled.hint("the snapshot was saved").map(|()| manifest)
        })
        .await
}

/// Restores a snapshot. The request names the snapshot's cluster, which need not exist.
pub async fn restore(request: &Request<'_>, snapshot: &Snapshot) -> Result<()> {
    let &Request { engine, name, kubeconfig, .. } = request;
    snapshot.ensure_restorable()?;
    kubeconfig::check(kubeconfig)?;
    let saved = snapshot.verify(engine).await?;
    // The new containers replace the old only once they are usable, however short the wait.
    let tx = Transaction::new(&Request { wait: None, ..*request });
    tx.lock(engine, snapshot.manifest.node_image()?).await?;
    let perform = async |step: &Step| match step {
        Step::Restore => restore::restore(&tx.env, snapshot, saved.spec.clone()).await,
        other => perform::perform(&tx.env, other).await,
    };
    let restore = async {
        tx.wake().await?;
        Cluster::find(engine, name)
            .await?
            .iter()
            .try_for_each(|cluster| cluster.ensure_ours().and(cluster.ensure_on_one_engine()))?;
        if let Err(error) =
            tx.converge_with(Depth::Containers, plan::snapshot::restore, perform).await
        {
            let had_cluster =
                tx.first().is_some_and(|first| !first.nodes.is_empty() && !first.never_served());
            return Err(match tx.roll_back().await {
                Ok(()) if had_cluster && !tx.has_begun(|step| *step == Step::CommitRestore) => {
                    error.hint("the cluster is as it was before")
                }
                Ok(()) => error,
                Err(also) => error.hint(format!(
                    "going back failed too ({}); `kindrs start cluster --name {name}` tries again",
                    message(&also)
                )),
            });
        }
        let exported = access::export(engine, &tx.env.cluster().await?, false, kubeconfig).await;
        exported.wrap_err("the cluster is restored, but its kubeconfig was not written")?;
        power::open_ports(&tx.env)
            .await
            .wrap_err("the cluster is restored, but not all of its ports are open")
    };
    let result = Box::pin(restore).await;
    tx.end(result).await?;
    let waited = settle::await_workloads(&request.env(), &saved).await;
    waited
        .wrap_err("the cluster is restored, but not all of its workloads are back")
        .hint("a longer --wait gives them more time, and --wait 0s does not wait for them")?;
    baseline::take_first(request, Extent::Any).await;
    Ok(())
}

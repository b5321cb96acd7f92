//! Making claims' volumes ahead of the cluster's provisioner.
//!
//! A provisioner makes each directory with a pod, which starts behind the step's other pods and is seen
//! to have ended seconds later. It accepts a volume that exists by then, and removes it as its own.

use futures::StreamExt;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use crate::base::error::{Result, message};
use crate::base::verbose;
use crate::plan::volumes::{Addon, SELECTED_NODE, STANDARD, awaited_volume};
use crate::provision::existing::Existing;

const DEPLOYMENT: &str =
    "/apis/apps/v1/namespaces/local-path-storage/deployments/local-path-provisioner";
const CONFIG: &str = "/api/v1/namespaces/local-path-storage/configmaps/local-path-config";
const AT_ONCE: usize = 8;

/// Serves claims for as long as `work` takes. After a failure, the provisioner has its own try.
pub(super) async fn served_during<T>(
    existing: &Existing<'_>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let claims = existing.api().await?.changes::<PersistentVolumeClaim>();
    let serving = claims.for_each_concurrent(AT_ONCE, async |claim| {
        if let Err(error) = serve(existing, &claim).await {
            let (name, cause) = (claim.name_any(), message(&error));
            tracing::debug!(target: verbose::STEPS, "leaving the claim {name} to the provisioner: {cause}");
        }
    });
    let mut work = Box::pin(work);
    tokio::select! {
        done = &mut work => done,
        () = Box::pin(serving) => work.await,
    }
}

async fn serve(existing: &Existing<'_>, claim: &PersistentVolumeClaim) -> Result<()> {
    let name = awaited_volume(claim).and(claim.annotations().get(SELECTED_NODE));
    let machine = existing.running().find(|machine| Some(&machine.effective.node_name) == name);
    let Some(machine) = machine else { return Ok(()) };
    let (api, class) =
        (existing.api().await?, format!("/apis/storage.k8s.io/v1/storageclasses/{STANDARD}"));
    // Read for each claim, as the step itself may have changed them.
    let (Some(class), Some(deployment), config, Some(node)) = tokio::try_join!(
        api.fetch(&class),
        api.fetch(DEPLOYMENT),
        api.fetch(CONFIG),
        api.node(&machine.effective.node_name),
    )?
    else {
        return Ok(());
    };
    let addon = Addon { class: serde_json::from_str(&class.to_string())?, deployment, config };
    let Some((directory, volume)) = addon.foresee(claim, &node) else { return Ok(()) };
    machine.node.command(["mkdir", "--parents", "--mode=0777", &directory.path()]).run().await?;
    api.create_missing(&[volume]).await
}

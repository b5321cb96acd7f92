//! Keeps metrics-server's APIService in step with its pod.
//!
//! While any APIService does not answer, no namespace can be deleted. So this one exists only while
//! metrics-server has a ready pod.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::{Api, Client, ResourceExt};

use super::api;
use super::backoff::Backoff;
use super::mirror::Mirror;
use crate::base::error::Result;
use crate::base::yaml;
use crate::render::optional::{METRICS_API, OWNER};

pub async fn run() -> Result<()> {
    let wanted: APIService = serde_json::from_value(yaml::documents(METRICS_API)?.remove(0))?;
    let control = async |client: Client| {
        let mut slices =
            Mirror::watch(Api::namespaced(client.clone(), "kube-system"), has_ready_pod);
        let services = Api::all(client);
        let mut backoff = Backoff::default();
        loop {
            let is_ready = slices.current().await.contains(&true);
            backoff
                .next_round(reconcile(&services, &wanted, is_ready).await, slices.changed())
                .await;
        }
    };
    api::run_as(api::ADMIN, control).await
}

fn is_ours(object: &impl ResourceExt) -> bool {
    object.labels().get(OWNER.0).is_some_and(|owner| owner == OWNER.1)
}

/// Returns `None` for the slices of other Services.
fn has_ready_pod(slice: EndpointSlice) -> Option<bool> {
    let service = slice.labels().get("kubernetes.io/service-name")?;
    let mut conditions = slice.endpoints.iter().filter_map(|endpoint| endpoint.conditions.as_ref());
    (service == "metrics-server" && is_ours(&slice))
        .then(|| conditions.any(|one| one.ready == Some(true)))
}

async fn reconcile(services: &Api<APIService>, wanted: &APIService, is_ready: bool) -> Result<()> {
    let name = wanted.name_any();
    match services.get_opt(&name).await? {
        None if is_ready => drop(services.create(&Default::default(), wanted).await?),
        Some(found) if !is_ready && is_ours(&found) => {
            drop(services.delete(&name, &Default::default()).await?)
        }
        _ => {}
    }
    Ok(())
}

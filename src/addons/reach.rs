//! What a published port would find in the cluster.

use futures::future::try_join_all;
use serde_json::Value;

use super::relay::Relay;
use crate::base::error::{Hint, Report, Result, eyre};
use crate::kube::{Api, escape};
use crate::plan::available::text;
use crate::plan::ports::{self, ServicePort};
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::provision::probe::connects;
use crate::state::Cluster;

/// Returns whether any running node accepts a connection to this port.
pub async fn is_served(cluster: &Cluster, port: u16) -> Result<bool> {
    let running = cluster.nodes().filter(|member| member.is_running());
    let tries = running.map(|member| connects(&member.node, member.name(), port));
    Ok(try_join_all(tries).await?.contains(&true))
}

/// A Service that is not in the namespace that was asked for.
pub struct Missing {
    pub is_elsewhere: bool,
    pub error: Report,
}

pub async fn service(api: &Api, namespace: &str, name: &str) -> Result<Result<Value, Missing>> {
    let services =
        api.fetch_all(&format!("/api/v1/namespaces/{}/services", escape(namespace))).await?;
    if let Some(service) = services.iter().find(|service| service["metadata"]["name"] == name) {
        return Ok(Ok(service.clone()));
    }
    let namesakes = format!("/api/v1/services?fieldSelector=metadata.name%3D{}", escape(name));
    let field = |objects: &[Value], field: &str| -> Vec<String> {
        objects.iter().map(|one| text(&one["metadata"][field]).to_owned()).collect()
    };
    let elsewhere = field(&api.fetch_all(&namesakes).await?, "namespace");
    let hint = match (&elsewhere[..], &field(&services, "name")[..]) {
        ([], []) => "no namespace has it, so create it first".to_owned(),
        ([], names) => format!("no other has it, and that one has {}", names.join(", ")),
        (all, _) => format!("add --namespace {}", all.join(", or --namespace ")),
    };
    let error = eyre!("there is no Service {name:?} in the namespace {namespace:?}").hint(hint);
    Ok(Err(Missing { is_elsewhere: !elsewhere.is_empty(), error }))
}

/// Returns the relay to a Service's `port`, which is a number or a name.
pub async fn relay_to(env: &Env, namespace: &str, name: &str, port: Option<&str>) -> Result<Relay> {
    let existing = Existing::read(env, &[]).await?;
    let api = existing.api().await?;
    let scope = format!("namespaces/{}", escape(namespace));
    let service = &service(api, namespace, name).await?.map_err(|missing| missing.error)?;
    let slices = format!(
        "/apis/discovery.k8s.io/v1/{scope}/endpointslices?labelSelector=kubernetes.io/service-name%3D{name}"
    );
    let ServicePort { number, target } =
        ports::choose(service, &api.fetch_all(&slices).await?, port)?;
    let effective = &existing.control_plane().await?.effective;
    Ok(Relay {
        namespace: namespace.to_owned(),
        service: name.to_owned(),
        port: number,
        address: format!(
            "{name}.{namespace}.svc.{}.:{target}",
            effective.dns_domain.trim_end_matches('.')
        ),
        resolver: effective.dns_service,
    })
}

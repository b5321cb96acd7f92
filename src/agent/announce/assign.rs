//! The control plane's part: writing addresses and announcers into Services.

use std::net::IpAddr;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::Patch;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::plan::{self, ANNOUNCER, Balanced, Block, Change, Serving};
use crate::agent::backoff::Backoff;
use crate::agent::mirror::Mirror;
use crate::base::error::Result;
use crate::kube::is_ready;
use crate::render::paths::{MANIFESTS, SERVICE_ADDRESSES};

const AT_ONCE: usize = 8;

pub async fn run(client: Client, block: &Block) -> Result<()> {
    let mut services = Mirror::watch(Api::all(client.clone()), Balanced::view);
    let mut nodes = Mirror::watch(Api::all(client.clone()), |node: Node| {
        is_ready(&node).then(|| node.name_any())
    });
    let mut slices = Mirror::watch(Api::all(client.clone()), nodes_of_ready_pods);
    let mut backoff = Backoff::default();
    loop {
        let mut serving = Serving::new();
        for (service, nodes) in slices.current().await {
            serving.entry(service).or_default().extend(nodes);
        }
        let ready = nodes.current().await;
        let current = services.current().await;
        let changes = plan::changes(&current, &block.pool, &ready, &serving);
        let outcome = async {
            if changes.is_empty() || !leads(&client).await? {
                return Ok(());
            }
            // A mirror may lag behind the last round's writes, and an address must not go out twice.
            let current = list(&client).await?;
            carry_out(&client, plan::changes(&current, &block.pool, &ready, &serving)).await
        };
        let outcome = outcome.await;
        let change = async {
            tokio::select! {
                () = services.changed() => {}
                () = nodes.changed() => {}
                () = slices.changed() => {}
                // The lease is not watched, as it changes every two seconds.
                () = tokio::time::sleep(Duration::from_secs(5)), if !changes.is_empty() => {}
            }
        };
        backoff.next_round(outcome, change).await;
    }
}

/// Takes a block's addresses from all Services, as none may name one that nobody answers for.
pub async fn withdraw(client: Client, block: &Block) -> Result<()> {
    let services = list(&client).await?;
    let holders =
        services.iter().filter(|one| one.held.iter().any(|address| block.pool.contains(address)));
    carry_out(&client, holders.map(|one| (one, Change::Addresses(Vec::new()))).collect()).await
}

async fn list(client: &Client) -> Result<Vec<Balanced>> {
    let all = Api::all(client.clone()).list(&Default::default()).await?;
    Ok(all.into_iter().filter_map(Balanced::view).collect())
}

fn nodes_of_ready_pods(slice: EndpointSlice) -> Option<((String, String), Vec<String>)> {
    let service = (slice.namespace()?, slice.labels().get("kubernetes.io/service-name")?.clone());
    let ready = slice
        .endpoints
        .into_iter()
        .filter(|one| one.conditions.as_ref().is_some_and(|it| it.ready == Some(true)));
    Some((service, ready.filter_map(|endpoint| endpoint.node_name).collect()))
}

/// Borrows the controller manager's election. A sole control plane's takes no lease.
async fn leads(client: &Client) -> Result<bool> {
    const MANAGER: &str = "kube-controller-manager";
    if !std::fs::exists(format!("{MANIFESTS}/{MANAGER}.yaml"))? {
        return Ok(false);
    }
    let lease = Api::<Lease>::namespaced(client.clone(), "kube-system").get_opt(MANAGER).await?;
    let holder = lease.and_then(|lease| lease.spec?.holder_identity).unwrap_or_default();
    let own = format!("{}_", rustix::system::uname().nodename().to_string_lossy());
    Ok(holder.is_empty() || holder.starts_with(&own))
}

async fn carry_out(client: &Client, changes: Vec<(&Balanced, Change)>) -> Result<()> {
    let one = async |(service, change)| match write(client, service, change).await {
        // The Service has gone, or has its event already.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        written => written,
    };
    Ok(stream::iter(changes).map(one).buffer_unordered(AT_ONCE).try_collect::<()>().await?)
}

async fn write(client: &Client, service: &Balanced, change: Change) -> kube::Result<()> {
    let Balanced { namespace, name, uid, .. } = service;
    let services = Api::<Service>::namespaced(client.clone(), namespace);
    match change {
        Change::Announcer(node) => {
            let patch = Patch::Merge(json!({"metadata": {"annotations": {ANNOUNCER: node}}}));
            services.patch(name, &Default::default(), &patch).await.map(drop)
        }
        Change::Addresses(addresses) => {
            let ingress: Vec<_> = addresses.iter().map(|ip: &IpAddr| json!({"ip": ip})).collect();
            let patch = Patch::Merge(json!({"status": {"loadBalancer": {"ingress": ingress}}}));
            services.patch_status(name, &Default::default(), &patch).await.map(drop)
        }
        Change::NoAddress(family) => {
            let event = json!({
                "metadata": {"name": format!("{name}.{uid}")},
                "involvedObject": {"apiVersion": "v1", "kind": "Service", "namespace": namespace, "name": name, "uid": uid},
                "type": "Warning",
                "reason": "NoAddress",
                "message": format!("kindrs has no such {family} address free; {SERVICE_ADDRESSES} in a node lists its own"),
                "source": {"component": "kindrs"},
            });
            let event: Event = serde_json::from_value(event).map_err(kube::Error::SerdeError)?;
            Api::namespaced(client.clone(), namespace)
                .create(&Default::default(), &event)
                .await
                .map(drop)
        }
    }
}

//! Carrying out what `apply` has planned.

use super::{Changes, Options};
use crate::actions::{
    self, api_proxy, credentials, endpoint, local_registry, managed, reconfigure, replace,
};
use crate::cluster::{Request, grow, power, shrink};
use crate::config::diff::{Diff, Update};
use crate::config::{ApiProxy, ClusterSpec, NodeSpec};
use crate::error::Result;

pub(super) async fn converge(
    request: &Request<'_>,
    changes: &Changes,
    wanted: &ClusterSpec,
    options: Options,
) -> Result<()> {
    let Diff { api_port, shared, update, add, remove } = &changes.diff;
    let spec = request.spec().await?;
    let lost_balancer = changes.balancer.is_some() && spec.has_load_balancer();
    if !changes.start.is_empty() {
        let wait = lost_balancer.then_some(std::time::Duration::ZERO);
        power::start_locked(request, &changes.start, wait).await?;
    }
    if lost_balancer {
        grow::ensure_balancer(request, &[]).await?;
    }
    shrink::clear_unfinished(request).await?;
    let unready = request.require_api().await?;
    let mut spec = request.spec().await?;

    if !changes.registries.is_empty()
        || (!shared.is_empty() && wanted.extras.local_registry.is_some())
    {
        let spec = ClusterSpec { extras: wanted.extras.clone(), ..spec.clone() };
        request.run(&request.context(&spec, &[]).await?, &[local_registry::start]).await?;
    }
    let front = spec.endpoint_host();
    let mut restarting: Vec<_> =
        update.iter().filter(|u| u.needs_new_container).map(|u| u.node.name.as_str()).collect();
    restarting.extend((api_port.is_some() || changes.balancer.is_some()).then_some(front.as_str()));
    if !restarting.is_empty() {
        request
            .run(&request.context(&spec, &restarting).await?, &[actions::power::check_durable])
            .await?;
    }
    if let Some(port) = api_port {
        spec.networking.api_server_port = *port;
        replace(request, &spec, &front, &unready).await?;
    }
    for Update { node, needs_new_container, .. } in update {
        let set = |spec: &mut ClusterSpec, node: NodeSpec| {
            spec.nodes
                .iter_mut()
                .filter(|old| old.name == node.name)
                .for_each(|old| *old = node.clone());
        };
        // The labels are recorded only once they are set.
        if let Some(old) = spec.node(&node.name).filter(|_| *needs_new_container) {
            let container = NodeSpec {
                mounts: node.mounts.clone(),
                ports: node.ports.clone(),
                resources: node.resources,
                ..old.clone()
            };
            set(&mut spec, container);
            replace(request, &spec, &node.name, &unready).await?;
        }
        set(&mut spec, node.clone());
        request.commit(&spec).await?;
    }
    if !shared.is_empty() {
        spec = share(request, spec, wanted, &unready).await?;
    }
    if options.workers_only && !add.is_empty() {
        spec.stay_schedulable();
    }
    grow::add(request, spec, add, &unready).await?;
    shrink::remove(request, remove).await
}

/// Takes over the top-level fields that can change in place.
async fn share(
    request: &Request<'_>,
    old: ClusterSpec,
    wanted: &ClusterSpec,
    unready: &[String],
) -> Result<ClusterSpec> {
    let mut spec = ClusterSpec { extras: wanted.extras.clone(), ..old.clone() };
    spec.networking.api_proxy = wanted.networking.api_proxy;
    spec.networking.load_balancer = wanted.networking.load_balancer;
    let cluster = request.cluster().await?;
    let names: Vec<_> =
        cluster.nodes().filter(|member| member.is_running()).map(|member| member.name()).collect();
    let (before, mut after) =
        (request.context(&old, &names).await?, request.context(&spec, &names).await?);
    after.reserve_service_addresses().await?;
    let spec = after.spec.clone();
    // A proxy has to be there before anything uses it, and until nothing does.
    let switch = Some(spec.networking.api_proxy).filter(|proxy| *proxy != old.networking.api_proxy);
    if switch == Some(ApiProxy::Shared) {
        request.run(&after, &[endpoint::tasks]).await?;
    } else if switch.is_some() {
        request.run(&after, &[api_proxy::retrofit]).await?;
    }
    managed::converge(&before, &spec).await?;
    if switch == Some(ApiProxy::PerNode) {
        request.run(&after, &[endpoint::tasks]).await?;
    }
    if old.extras.cloud_provider.is_some() != spec.extras.cloud_provider.is_some() {
        request.run(&after, &[credentials::adopt, reconfigure::kubelets]).await?;
    }
    if old.extras.local_registry != spec.extras.local_registry {
        local_registry::advertise(&after).await?;
    }
    request.store(&spec).await?;
    request.settle(unready).await?;
    Ok(spec)
}

async fn replace(
    request: &Request<'_>,
    spec: &ClusterSpec,
    name: &str,
    unready: &[String],
) -> Result<()> {
    request.run(&request.context(spec, &[name]).await?, &[replace::tasks]).await?;
    request.store(spec).await?;
    request.settle(unready).await
}

//! Stopping and starting clusters and single nodes.

use std::time::Duration;

use super::{Request, access, faults, ports};
use crate::actions::{Context, power, workers};
use crate::config::{ApiProxy, HostPort, Role};
use crate::engine::State;
use crate::error::Result;
use crate::etcd;
use crate::pipeline::{Action, Group, Plan};
use crate::state::{Cluster, Member};

/// The named members, or all of them.
fn chosen<'a>(cluster: &'a Cluster, names: &[String]) -> Result<Vec<&'a Member>> {
    if names.is_empty() { Ok(cluster.members.iter().collect()) } else { cluster.named(names) }
}

/// Returns how many containers it stopped.
pub async fn stop(request: &Request<'_>, nodes: &[String]) -> Result<usize> {
    request.locked(async || stop_locked(request, nodes).await).await
}

async fn stop_locked(request: &Request<'_>, nodes: &[String]) -> Result<usize> {
    let (Request { engine, executor, .. }, cluster) = (*request, request.cluster().await?);
    let spec = cluster.spec().await?;
    let mut members = chosen(&cluster, nodes)?;
    members.retain(|m| {
        matches!(m.container.state, State::Running | State::Paused | State::Restarting)
    });
    for member in &members {
        faults::thaw(engine, member).await?;
    }
    if !members.is_empty() {
        let cx = Context::existing(engine.clone(), spec, executor.events.clone(), &members)?;
        executor.run(&Plan::new(&cx.targets, &[power::stop])?, &cx).await?;
    }
    if nodes.is_empty() {
        ports::switch(request, false).await?;
    }
    Ok(members.len())
}

/// Returns how many containers it started. `wait` is as for `create`, except that zero returns once
/// the nodes have booted.
pub async fn start(
    request: &Request<'_>,
    nodes: &[String],
    wait: Option<Duration>,
) -> Result<usize> {
    request.locked(async || start_locked(request, nodes, wait).await).await
}

pub async fn restart(
    request: &Request<'_>,
    nodes: &[String],
    wait: Option<Duration>,
) -> Result<usize> {
    request
        .locked(async || {
            stop_locked(request, nodes).await?;
            start_locked(request, nodes, wait).await
        })
        .await
}

pub(super) async fn start_locked(
    request: &Request<'_>,
    nodes: &[String],
    wait: Option<Duration>,
) -> Result<usize> {
    let (Request { engine, executor, .. }, cluster) = (*request, request.cluster().await?);
    let spec = cluster.spec().await?;
    let wanted = chosen(&cluster, nodes)?;
    let starting = wanted.iter().filter(|member| !member.is_running()).count();
    let will_run = |m: &&Member| m.is_running() || wanted.iter().any(|w| w.name() == m.name());
    let members: Vec<_> = cluster.members.iter().filter(will_run).collect();
    let open_ports = async {
        if members.len() == cluster.members.len() {
            ports::switch(request, true).await
        } else {
            Ok(())
        }
    };
    if starting == 0 {
        return open_ports.await.map(|()| 0);
    }

    let count =
        |group| (cluster.group(group).filter(will_run).count(), cluster.group(group).count());
    let ((planes, all_planes), (balancers, all_balancers)) =
        (count(Group::ControlPlane), count(Group::LoadBalancer));
    let mut actions: Vec<Action<Context>> = vec![power::start];
    let (voters, all_voters) =
        (cluster.etcd_hosts().filter(will_run).count(), cluster.etcd_hosts().count());
    if planes == 0 || !etcd::keeps_quorum(voters, all_voters) {
        executor.events.warn(format!(
            "only {planes} of {all_planes} control planes and {voters} of {all_voters} etcd members will run, \
             so the API stays down until more do"
        ));
    } else if balancers < all_balancers && spec.networking.api_proxy == ApiProxy::Shared {
        executor.events.warn("the load balancer is stopped, so nodes cannot reach the API");
    } else if wait != Some(Duration::ZERO) {
        actions.push(power::await_usable);
    }

    let mut cx = Context::existing(engine.clone(), spec, executor.events.clone(), &members)?;
    cx.wait = wait.unwrap_or(cx.wait);
    let result = executor.run(&Plan::new(&cx.targets, &actions)?, &cx).await;
    let mut refreshed = Ok(());
    if cx.spec.networking.api_server_port == HostPort::Ephemeral
        && planes > 0
        && balancers == all_balancers
    {
        refreshed = access::refresh(engine, &cluster, request.kubeconfig).await;
    }
    result.and(refreshed)?;
    open_ports.await.map(|()| starting)
}

/// Returns how many workers there are.
pub async fn restart_workers(request: &Request<'_>) -> Result<usize> {
    request
        .locked(async || {
            request.require_api().await?;
            let spec = request.spec().await?;
            let names: Vec<_> =
                spec.with_role(Role::Worker).map(|node| node.name.as_str()).collect();
            request.run(&request.context(&spec, &names).await?, &[workers::restart]).await?;
            Ok(names.len())
        })
        .await
}

//! Stopping and starting clusters and single nodes.

use std::path::Path;
use std::time::Duration;

use super::access;
use crate::actions::{Context, power};
use crate::config::HostPort;
use crate::engine::{Engine, State};
use crate::error::Result;
use crate::pipeline::{Action, Executor, Group, Plan};
use crate::state::{Cluster, Member};

pub struct StartOptions<'a> {
    /// As for `create`, except that zero returns once the nodes have booted.
    pub wait: Option<Duration>,
    pub kubeconfig: Option<&'a Path>,
}

/// The named members, or all of them.
fn chosen<'a>(cluster: &'a Cluster, names: &[String]) -> Result<Vec<&'a Member>> {
    if names.is_empty() { Ok(cluster.members.iter().collect()) } else { cluster.named(names) }
}

/// Returns how many containers it stopped.
pub async fn stop(
    engine: &Engine,
    executor: &Executor,
    name: &str,
    nodes: &[String],
) -> Result<usize> {
    let cluster = Cluster::open(engine, name).await?;
    let spec = cluster.spec().await?;
    let mut members = chosen(&cluster, nodes)?;
    members.retain(|m| {
        matches!(m.container.state, State::Running | State::Paused | State::Restarting)
    });
    if !members.is_empty() {
        let cx = Context::existing(engine.clone(), spec, executor.events.clone(), &members)?;
        executor.run(&Plan::new(&cx.targets, &[power::stop])?, &cx).await?;
    }
    Ok(members.len())
}

/// Returns how many containers it started.
pub async fn start(
    engine: &Engine,
    executor: &Executor,
    name: &str,
    nodes: &[String],
    options: &StartOptions<'_>,
) -> Result<usize> {
    let cluster = Cluster::open(engine, name).await?;
    let spec = cluster.spec().await?;
    let wanted = chosen(&cluster, nodes)?;
    let starting = wanted.iter().filter(|member| !member.is_running()).count();
    if starting == 0 {
        return Ok(0);
    }
    let will_run = |m: &&Member| m.is_running() || wanted.iter().any(|w| w.name() == m.name());
    let members: Vec<_> = cluster.members.iter().filter(will_run).collect();

    let count =
        |group| (cluster.group(group).filter(will_run).count(), cluster.group(group).count());
    let ((planes, all_planes), (balancers, all_balancers)) =
        (count(Group::ControlPlane), count(Group::LoadBalancer));
    let mut actions: Vec<Action<Context>> = vec![power::start];
    if 2 * planes <= all_planes {
        executor.events.warn(format!(
            "only {planes} of {all_planes} control planes will run, so the API stays down until more do"
        ));
    } else if balancers < all_balancers {
        executor.events.warn("the load balancer is stopped, so nodes cannot reach the API");
    } else if options.wait != Some(Duration::ZERO) {
        actions.push(power::await_usable);
    }

    let mut cx = Context::existing(engine.clone(), spec, executor.events.clone(), &members)?;
    cx.wait = options.wait.unwrap_or(cx.wait);
    let result = executor.run(&Plan::new(&cx.targets, &actions)?, &cx).await;
    let mut refreshed = Ok(());
    if cx.spec.networking.api_server_port == HostPort::Ephemeral
        && planes > 0
        && balancers == all_balancers
    {
        refreshed = access::refresh(engine, &cluster, options.kubeconfig).await;
    }
    result.and(refreshed).map(|()| starting)
}

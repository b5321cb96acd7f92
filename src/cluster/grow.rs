//! Adding nodes.

use super::{Request, change, shrink};
use crate::actions::{balancer, credentials, endpoint, grow, prepare, quorum, replace};
use crate::config::{ClusterSpec, NodeSpec, Role};
use crate::error::{Hint, Report, Result, message};
use crate::pipeline::Group;

/// Returns the new nodes' names.
pub async fn create_nodes(
    request: &Request<'_>,
    role: Role,
    count: usize,
    image: Option<&str>,
) -> Result<Vec<String>> {
    request
        .change(async || {
            shrink::clear_unfinished(request).await?;
            let unready = request.require_api().await?;
            let mut spec = request.spec().await?;
            spec.stay_schedulable();
            let mut nodes = spec.more_nodes(role, count);
            for node in nodes.iter_mut().filter(|_| image.is_some()) {
                node.image = image.map(str::to_owned);
            }
            add(request, spec, &nodes, &unready).await?;
            Ok(nodes.into_iter().map(|node| node.name).collect())
        })
        .await
}

/// Control planes join one by one, and workers all at once.
pub(super) async fn add(
    request: &Request<'_>,
    mut spec: ClusterSpec,
    nodes: &[NodeSpec],
    unready: &[String],
) -> Result<()> {
    super::preview::check_patches(&spec.with_nodes(nodes)?)?;
    let (workers, planes): (Vec<_>, Vec<_>) =
        nodes.iter().cloned().partition(|node| node.role == Role::Worker);
    if !planes.is_empty() {
        quorum::check_addition(&request.context(&spec, &[]).await?).await?;
        ensure_balancer(request, unready).await?;
        spec.keeps_load_balancer = true;
    }
    for batch in planes.chunks(1).chain([&workers[..]]).filter(|batch| !batch.is_empty()) {
        let before = request.spec().await?;
        spec = spec.with_nodes(batch)?;
        let names: Vec<_> = batch.iter().map(|node| node.name.as_str()).collect();
        let join = async {
            // First, so that no node exists that the spec does not know.
            request.commit(&spec).await?;
            let cx = request.context(&spec, &names).await?;
            request.run(&cx, &[prepare::tasks, credentials::adopt, grow::tasks]).await?;
            request.settle(unready).await?;
            change::finish(request.engine, &request.cluster().await?, |name| names.contains(&name))
                .await
        };
        if let Err(error) = join.await {
            return Err(take_back(request, &before, error).await);
        }
    }
    Ok(())
}

async fn take_back(request: &Request<'_>, before: &ClusterSpec, error: Report) -> Report {
    let undo = async {
        shrink::clear_unfinished(request).await?;
        request.commit(before).await
    };
    match undo.await {
        Ok(()) => error,
        Err(failure) => error.hint(format!(
            "the unfinished nodes are left ({}); the next change to the cluster removes them",
            message(&failure)
        )),
    }
}

/// Puts a load balancer in front of the control planes, on the port that the cluster has.
pub(super) async fn ensure_balancer(request: &Request<'_>, unready: &[String]) -> Result<()> {
    let old = request.spec().await?;
    let name = old.load_balancer_name();
    if request.cluster().await?.member(&name).is_none() {
        let mut cx = request.context(&old, &[]).await?;
        cx.add_target(&name, Group::LoadBalancer);
        request.run(&cx, &[prepare::tasks, balancer::make]).await?;
    }
    let spec = ClusterSpec { keeps_load_balancer: true, ..old.clone() };
    if !old.has_load_balancer() {
        let first: Vec<_> = old.control_planes().map(|node| node.name.as_str()).collect();
        request
            .executor
            .events
            .notice("The control plane restarts, to give its port to a load balancer.");
        request.run(&request.context(&spec, &first).await?, &[replace::tasks]).await?;
    }
    request.store(&spec).await?;
    let cluster = request.cluster().await?;
    for balancer in cluster.group(Group::LoadBalancer).filter(|member| !member.is_running()) {
        request.engine.start(balancer.node.id()).await?;
        change::finish(request.engine, &cluster, |other| other == name).await?;
        request.settle(unready).await?;
    }
    finish_move(request).await
}

/// Does nothing unless some part of the cluster still goes around its load balancer.
pub(super) async fn finish_move(request: &Request<'_>) -> Result<()> {
    let spec = request.spec().await?;
    let names: Vec<_> = spec.nodes.iter().map(|node| node.name.as_str()).collect();
    let cx = request.context(&spec, &names).await?;
    if endpoint::is_due(&cx).await? { request.run(&cx, &[endpoint::tasks]).await } else { Ok(()) }
}

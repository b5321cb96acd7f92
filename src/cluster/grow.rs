//! Adding nodes.

use super::{Request, change, shrink};
use crate::actions::{
    Context, api_proxy, balancer, credentials, endpoint, etcd_nodes, grow, prepare, quorum, replace,
};
use crate::config::{ApiProxy, ClusterSpec, NodeSpec, Role};
use crate::error::{Hint, Report, Result, eyre, message};
use crate::pipeline::{Action, Group};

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

/// Workers join all at once, and other nodes one by one.
pub(super) async fn add(
    request: &Request<'_>,
    mut spec: ClusterSpec,
    nodes: &[NodeSpec],
    unready: &[String],
) -> Result<()> {
    let grown = spec.with_nodes(nodes)?;
    super::preview::check(&grown)?;
    if grown.etcd_role() != spec.etcd_role() {
        return Err(eyre!("this cluster's etcd runs on its control planes, and cannot move")
            .hint("only a cluster that was created with nodes of role etcd takes more of them"));
    }
    let (workers, servers): (Vec<_>, Vec<_>) =
        nodes.iter().cloned().partition(|node| node.role == Role::Worker);
    if servers.iter().any(|node| node.role == spec.etcd_role()) {
        quorum::check_addition(&request.context(&spec, &[]).await?).await?;
    }
    if servers.iter().any(|node| node.role == Role::ControlPlane) {
        ensure_balancer(request, unready).await?;
        spec.keeps_load_balancer = true;
    }
    let mut actions: Vec<Action<Context>> = vec![prepare::tasks, credentials::adopt, grow::tasks];
    if spec.networking.api_proxy == ApiProxy::PerNode {
        actions.push(api_proxy::tasks);
    }
    for batch in servers.chunks(1).chain([&workers[..]]).filter(|batch| !batch.is_empty()) {
        let before = request.spec().await?;
        spec = spec.with_nodes(batch)?;
        let names: Vec<_> = batch.iter().map(|node| node.name.as_str()).collect();
        let join = async {
            // First, so that no node exists that the spec does not know.
            request.commit(&spec).await?;
            let cx = request.context(&spec, &names).await?;
            request.run(&cx, &actions).await?;
            request.settle(unready).await?;
            change::finish(request.engine, &request.cluster().await?, |name| names.contains(&name))
                .await
        };
        if let Err(error) = join.await {
            return Err(take_back(request, &before, error).await);
        }
    }
    point_api_servers(request, &spec).await
}

/// Restarts, one by one, the running API servers that know other etcd nodes than `spec` has.
pub(super) async fn point_api_servers(request: &Request<'_>, spec: &ClusterSpec) -> Result<()> {
    let cluster = request.cluster().await?;
    for member in cluster.group(Group::ControlPlane).filter(|_| spec.etcd_role() == Role::Etcd) {
        let cx = request.context(spec, &[member.name()]).await?;
        if spec.node(member.name()).is_none()
            || !etcd_nodes::api_server_is_due(&cx, member.name()).await?
        {
            continue;
        }
        if !member.is_running() {
            return Err(eyre!(
                "{} is not running, so it cannot learn of etcd's members",
                member.name()
            )
            .hint(format!("run `kindrs start node {}`, then try again", member.name())));
        }
        request.run(&cx, &[credentials::adopt, etcd_nodes::point_api_server]).await?;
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
    change::finish(request.engine, &cluster, |other| other == name).await?;
    if let Some(balancer) = cluster.member(&name).filter(|member| !member.is_running()) {
        request.engine.start(balancer.node.id()).await?;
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

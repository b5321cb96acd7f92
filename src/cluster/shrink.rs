//! Removing nodes.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Request, grow};
use crate::actions::{drain, leave, managed, quorum};
use crate::config::{ClusterSpec, Role};
use crate::error::{Hint, Result, eyre};
use crate::pipeline::{Executor, Group};
use crate::state::Member;

pub async fn delete_nodes(request: &Request<'_>, names: &[String]) -> Result<()> {
    request
        .change(async || {
            let cluster = request.cluster().await?;
            if let Some(other) = cluster.named(names)?.iter().find(|member| !member.is_node()) {
                return Err(eyre!("{} is no Kubernetes node", other.name())
                    .hint("it goes with its cluster"));
            }
            check(request, &request.spec().await?, names).await?;
            clear_unfinished(request).await?;
            remove(request, names).await
        })
        .await
}

/// Returns how many there were. Nothing is drained, as a workload's pods would only follow each other.
pub async fn delete_workers(request: &Request<'_>) -> Result<usize> {
    let request = &Request { drain_limit: Some(Duration::ZERO), ..*request };
    request
        .change(async || {
            let cluster = request.cluster().await?;
            let names: Vec<_> =
                cluster.group(Group::Worker).map(|member| member.name().to_owned()).collect();
            remove(request, &names).await.map(|()| names.len())
        })
        .await
}

/// Returns those of the nodes whose etcd members are down.
async fn check(request: &Request<'_>, spec: &ClusterSpec, names: &[String]) -> Result<Vec<String>> {
    if spec.control_planes().all(|node| names.contains(&node.name)) {
        return Err(eyre!("a cluster cannot lose its last control plane")
            .hint(format!("to remove it all, run `kindrs delete cluster --name {}`", spec.name)));
    }
    if spec.with_role(spec.etcd_role()).all(|node| names.contains(&node.name)) {
        return Err(eyre!("a cluster cannot lose its last etcd node")
            .hint("add another first: kindrs create node --role etcd"));
    }
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    quorum::check_removal(&request.context(spec, &names).await?).await
}

pub(super) async fn remove(request: &Request<'_>, names: &[String]) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let spec = request.spec().await?;
    let down = check(request, &spec, names).await?;
    let unready = request.require_api().await?;
    grow::finish_move(request).await?;
    let doomed = spec.nodes.iter().filter(|node| names.contains(&node.name));
    let (workers, mut servers): (Vec<_>, Vec<_>) =
        doomed.partition(|node| node.role == Role::Worker);
    servers.sort_by_key(|node| !down.contains(&node.name));

    // A node that will be left alone has to take the others' pods.
    let mut draining = spec.clone();
    if let [only] = &spec.without(|node| names.contains(&node.name)).nodes[..] {
        draining
            .nodes
            .iter_mut()
            .filter(|node| node.name == only.name)
            .for_each(|node| node.schedulable = true);
    }
    request.commit(&draining).await?;
    let all: Vec<_> = names.iter().map(String::as_str).collect();
    if let Err(error) =
        request.run(&request.context(&draining, &all).await?, &[drain::all_pods]).await
    {
        return request.commit(&spec).await.and(Err(error));
    }
    grow::point_api_servers(request, &spec.without(|node| names.contains(&node.name))).await?;
    for batch in [&workers[..]].into_iter().chain(servers.chunks(1)) {
        take_out(request, &batch.iter().map(|node| node.name.as_str()).collect::<Vec<_>>()).await?;
    }
    request.settle(&unready).await
}

async fn take_out(request: &Request<'_>, names: &[&str]) -> Result<()> {
    let spec = request.spec().await?;
    let cx = request.context(&spec, names).await?;
    request.run(&cx, &[leave::tasks]).await?;
    let rest = spec.without(|node| names.contains(&node.name.as_str()));
    managed::converge(&cx, &rest).await?;
    request.store(&rest).await
}

pub(super) async fn unfinished(request: &Request<'_>) -> Result<Vec<Member>> {
    let mut found = Vec::new();
    for member in request.cluster().await?.members {
        if member.is_unfinished().await? {
            found.push(member);
        }
    }
    Ok(found)
}

/// Removes the nodes that a command failed to add. An interrupt does not stop this.
pub(super) async fn clear_unfinished(request: &Request<'_>) -> Result<()> {
    let unfinished = unfinished(request).await?;
    let is_among = |member: &Member| unfinished.iter().any(|other| other.name() == member.name());
    if request.cluster().await?.group(Group::ControlPlane).all(is_among) {
        return Err(eyre!("the creation of cluster {:?} did not finish", request.name).hint(
            "`kindrs apply` with its config makes it anew, and `kindrs delete cluster` removes it",
        ));
    }
    let executor = &Executor { interrupt: CancellationToken::new(), ..request.executor.clone() };
    let (servers, rest): (Vec<_>, Vec<_>) =
        unfinished.iter().partition(|m| m.group != Group::Worker);
    for batch in servers.chunks(1).chain([&rest[..]]).filter(|batch| !batch.is_empty()) {
        let names: Vec<_> = batch.iter().map(|member| member.name()).collect();
        take_out(&Request { executor, ..*request }, &names).await?;
    }
    Ok(())
}

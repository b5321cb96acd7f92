//! Breaking a cluster on purpose, and healing it.

use futures::future::{join_all, try_join_all};

use super::transaction::{Request, Transaction};
use super::{fault_rules, power, status};
use crate::base::error::{Hint, Report, Result, all_ok, ensure, eyre, unless_interrupted};
use crate::state::{Cluster, Member};
use crate::tasks::lifecycle::power::check_durable;
use crate::tasks::lifecycle::settle;

fn not_running(member: &Member) -> Report {
    let name = member.name();
    eyre!("{name} is {}", member.container.state)
        .hint(format!("run `kindrs start node {name}` first"))
}

fn ensure_up(members: &[&Member]) -> Result<()> {
    members.iter().find(|member| !member.is_up()).map_or(Ok(()), |down| Err(not_running(down)))
}

/// Returns the members with these names, if each can take a rule.
fn running_nodes<'a>(cluster: &'a Cluster, names: &[String]) -> Result<Vec<&'a Member>> {
    let members = cluster.named(names)?;
    if let Some(other) = members.iter().find(|member| !member.is_node()) {
        return Err(eyre!("{} is no Kubernetes node", other.name())
            .hint("it can be frozen, or named in a partition's --from"));
    }
    match members.iter().find(|member| !member.is_running()) {
        Some(member) => Err(not_running(member)),
        None => Ok(members),
    }
}

/// Cuts nodes off from others. With no names in `from`, the other side is every other container of
/// the cluster that is up.
pub async fn partition(request: &Request<'_>, nodes: &[String], from: &[String]) -> Result<()> {
    let partition = async |tx: &Transaction<'_>| {
        let cluster = tx.recover().await?;
        let inside = running_nodes(&cluster, nodes)?;
        let mut outside = cluster.named(from)?;
        if let Some(both) = from.iter().find(|name| nodes.contains(name)) {
            return Err(eyre!("{both} is on both sides").hint("name it only once"));
        }
        ensure_up(&outside)?;
        if from.is_empty() {
            outside.extend(
                cluster.members.iter().filter(|m| m.is_up() && !nodes.contains(&m.container.name)),
            );
        }
        if outside.is_empty() {
            let node = nodes.first().map_or("", String::as_str);
            return Err(eyre!("no running node is left for the other side")
                .hint(format!("`kindrs fault loss {node} 100` cuts it off from the host too")));
        }
        let peers: Vec<_> = outside.iter().map(|member| &member.container).collect();
        try_join_all(inside.iter().map(|member| fault_rules::partition(&member.node, &peers)))
            .await
            .map(drop)
    };
    request.locked(partition).await
}

pub async fn loss(request: &Request<'_>, nodes: &[String], percent: f64) -> Result<()> {
    let loss = async |tx: &Transaction<'_>| {
        let cluster = tx.recover().await?;
        let members = running_nodes(&cluster, nodes)?;
        try_join_all(members.iter().map(|member| fault_rules::lose(&member.node, percent)))
            .await
            .map(drop)
    };
    request.locked(loss).await
}

pub async fn freeze(request: &Request<'_>, nodes: &[String]) -> Result<()> {
    let freeze = async |tx: &Transaction<'_>| {
        let cluster = tx.recover().await?;
        let mut members = cluster.named(nodes)?;
        ensure_up(&members)?;
        members.retain(|member| member.is_running());
        try_join_all(members.iter().map(|member| member.node.engine().pause(member.node.id())))
            .await
            .map(drop)
    };
    request.locked(freeze).await
}

/// Cuts the power of containers: their pods get no signal, and Kubernetes no notice.
pub async fn crash(request: &Request<'_>, nodes: &[String]) -> Result<()> {
    let crash = async |tx: &Transaction<'_>| {
        let cluster = tx.recover().await?;
        let members = cluster.named(nodes)?;
        ensure_up(&members)?;
        let servers = members.iter().filter(|member| member.group.is_server());
        check_durable(&tx.env, &Vec::from_iter(servers.map(|member| member.name().to_owned())))
            .await?;
        try_join_all(members.into_iter().map(fault_rules::crash)).await.map(drop)
    };
    request.locked(crash).await
}

/// Ends the faults of these containers, or of all, and goes on past failures. Unless the request's wait is
/// zero, it returns once they have recovered.
pub async fn heal(request: &Request<'_>, nodes: &[String]) -> Result<()> {
    let is_meant = |member: &Member| nodes.is_empty() || nodes.contains(&member.container.name);
    // Returns the member's name if it has to be started.
    let one = async |cluster: &Cluster, member: &Member| {
        if !is_meant(member) {
            fault_rules::renew_partition(cluster, member, fault_rules::of(member).await?, nodes)
                .await?;
        } else if member.is_up() {
            member.thaw().await?;
            if member.is_node() {
                fault_rules::clear(&member.node).await?;
            }
        } else if !fault_rules::of(member).await?.is_empty() {
            return Ok(Some(member.name().to_owned()));
        }
        Result::<_>::Ok(None)
    };
    let heal = async |tx: &Transaction<'_>| {
        let cluster = tx.recover().await?;
        cluster.named(nodes)?;
        let results = join_all(cluster.members.iter().map(|member| one(&cluster, member))).await;
        let crashed: Vec<_> = results.iter().flatten().flatten().cloned().collect();
        all_ok(results).map(|()| crashed)
    };
    let crashed = request.locked(heal).await?;
    if !crashed.is_empty() {
        Box::pin(power::start(request, &crashed)).await?;
    }
    let env = &request.env();
    if env.wait.is_zero() {
        return Ok(());
    }
    let cluster = env.cluster().await?;
    let healed = cluster.nodes().filter(|member| is_meant(member) && member.is_running());
    settle::await_usable(env, &Vec::from_iter(healed.map(|member| member.name().to_owned())))
        .await?;
    if nodes.is_empty() && cluster.members.iter().all(Member::is_running) {
        let healthy = status::await_healthy(request.engine, request.name, env.wait);
        let problems = unless_interrupted(&env.executor.interrupt, healthy).await?;
        ensure!(
            problems.is_empty(),
            "the faults have ended, but the cluster has not recovered:\n- {}",
            problems.join("\n- ")
        );
    }
    Ok(())
}

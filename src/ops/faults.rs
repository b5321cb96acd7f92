//! Breaking a cluster on purpose, and healing it.

use futures::future::{join_all, try_join_all};

use super::fault_rules;
use super::transaction::{Request, Transaction};
use crate::base::error::{Hint, Report, Result, all_ok, eyre};
use crate::state::{Cluster, Member};

fn not_running(member: &Member) -> Report {
    let name = member.name();
    eyre!("{name} is {}", member.container.state)
        .hint(format!("run `kindrs start node {name}` first"))
}

/// Returns the members with these names, if each can take a rule.
fn running_nodes<'a>(cluster: &'a Cluster, names: &[String]) -> Result<Vec<&'a Member>> {
    let members = cluster.named(names)?;
    if let Some(other) = members.iter().find(|member| !member.is_node()) {
        return Err(eyre!("{} is no Kubernetes node", other.name())
            .hint("it can be frozen, or named after `partition NODE --from`"));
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
        if let Some(member) = outside.iter().find(|member| !member.is_up()) {
            return Err(not_running(member));
        }
        if from.is_empty() {
            outside.extend(
                cluster.members.iter().filter(|m| m.is_up() && !nodes.contains(&m.container.name)),
            );
        }
        if outside.is_empty() {
            return Err(eyre!("no running node is left for the other side")
                .hint("`kindrs fault loss NODE 100` cuts a node off from the host too"));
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
        if let Some(member) = members.iter().find(|member| !member.is_up()) {
            return Err(not_running(member));
        }
        members.retain(|member| member.is_running());
        try_join_all(members.iter().map(|member| member.node.engine().pause(member.node.id())))
            .await
            .map(drop)
    };
    request.locked(freeze).await
}

/// Ends all faults, and goes on past failures.
pub async fn heal(request: &Request<'_>) -> Result<()> {
    let one = async |member: &Member| {
        member.thaw().await?;
        if member.is_node() && member.is_up() {
            fault_rules::clear(&member.node).await
        } else {
            Ok(())
        }
    };
    let heal = async |tx: &Transaction<'_>| {
        all_ok(join_all(tx.recover().await?.members.iter().map(one)).await)
    };
    request.locked(heal).await
}

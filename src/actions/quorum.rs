//! Keeping etcd's membership in step with the nodes.

use futures::future::join_all;

use super::{Context, probe};
use crate::deadline;
use crate::error::{Hint, Result, eyre};
use crate::etcd::{self, Health, Membership};
use crate::kubeadm::peer_url;
use crate::state::Member;

fn holds_member(cx: &Context, name: &str) -> bool {
    cx.spec.node(name).is_some_and(|node| node.role == cx.spec.etcd_role())
}

/// The existing nodes that hold a member, each with its health. Empty where etcd is the user's own.
async fn survey(cx: &Context) -> Vec<(&Member, Health)> {
    let ask = async |member: &'_ Member| {
        let etcd = etcd::Member::of(&member.node).await.ok()??;
        let health = deadline::within(deadline::secs(5), "etcd", etcd.health()).await;
        Some(health.unwrap_or(Health { healthy: false, leader: false }))
    };
    let hosts: Vec<_> =
        cx.existing.iter().filter(|member| holds_member(cx, member.name())).collect();
    let answers = join_all(hosts.iter().map(|member| ask(member))).await;
    hosts.into_iter().zip(answers).filter_map(|(member, health)| Some((member, health?))).collect()
}

/// Through a healthy member that is not being acted on. `None` unless the named node has a part in it.
async fn membership(cx: &Context, name: &str) -> Result<Option<Membership>> {
    if !holds_member(cx, name) {
        return Ok(None);
    }
    let mut members = survey(cx).await;
    members.retain(|(member, _)| !cx.is_target(member.name()));
    let Some((member, _)) = members.iter().min_by_key(|(_, health)| !health.healthy) else {
        return Ok(None);
    };
    Membership::through(&member.node, &cx.effective(member.name())?.certificates_dir)
        .await
        .map(Some)
}

pub(super) async fn add_learner(cx: &Context, name: &str) -> Result<()> {
    let Some(etcd) = membership(cx, name).await? else { return Ok(()) };
    // A container that was removed by hand leaves its member behind, which blocks every change.
    let ours = format!("https://{}-", cx.spec.name);
    for url in etcd.peers().await?.iter().filter_map(|peer| peer.urls.first()) {
        if url.starts_with(&ours) && cx.existing.iter().all(|m| peer_url(m.name()) != *url) {
            etcd.remove(url).await?;
        }
    }
    let own = peer_url(name);
    etcd.add_learner(&own).await?;
    let mut members = Vec::new();
    for peer in etcd.peers().await? {
        let called =
            if peer.urls.contains(&own) { &cx.effective(name)?.node_name } else { &peer.name };
        members.extend(peer.urls.iter().map(|url| format!("{called}={url}")));
    }
    cx.member(name)?.etcd_members.fill(members);
    Ok(())
}

pub(super) async fn promote(cx: &Context, name: &str) -> Result<()> {
    let Some(etcd) = membership(cx, name).await? else { return Ok(()) };
    let (nodes, url) = ([cx.node(name)?], peer_url(name));
    probe::unless_crashing(&nodes, probe::Suspects::UnitsAndPods, etcd.promote(&url)).await
}

pub(super) async fn remove(cx: &Context, name: &str) -> Result<()> {
    let Some(etcd) = membership(cx, name).await? else { return Ok(()) };
    let members = survey(cx).await;
    let leads = members.iter().any(|(member, health)| member.name() == name && health.leader);
    let heir = members.iter().find(|(member, health)| health.healthy && member.name() != name);
    if let Some((heir, _)) = heir.filter(|_| leads) {
        let leader =
            Membership::through(cx.node(name)?, &cx.effective(name)?.certificates_dir).await?;
        // Failing that, there is an election.
        drop(leader.hand_over_to(&peer_url(heir.name())).await);
    }
    etcd.remove(&peer_url(name)).await
}

/// Refuses to remove the targets if etcd would be left without a working majority. Otherwise returns
/// those of them whose members are down, which have to go first.
pub async fn check_removal(cx: &Context) -> Result<Vec<String>> {
    let (leaving, staying): (Vec<_>, Vec<_>) =
        survey(cx).await.into_iter().partition(|(member, _)| cx.is_target(member.name()));
    let down = |list: &[(&Member, Health)]| {
        let down = list.iter().filter(|(_, health)| !health.healthy);
        down.map(|(member, _)| member.name().to_owned()).collect::<Vec<_>>()
    };
    let (healthy, all) = (staying.len() - down(&staying).len(), staying.len());
    if !leaving.is_empty() && !etcd::keeps_quorum(healthy, all) {
        return Err(eyre!(
            "that would break etcd's quorum: {healthy} of the {all} members left would be healthy"
        )
        .hint(format!("first start or delete {}", down(&staying).join(", "))));
    }
    Ok(down(&leaving))
}

/// etcd takes no new member while one is down.
pub async fn check_addition(cx: &Context) -> Result<()> {
    match survey(cx).await.iter().find(|(_, health)| !health.healthy) {
        Some((member, _)) => {
            Err(eyre!("etcd takes no new member while the one on {} is down", member.name()).hint(
                format!(
                    "first run `kindrs start node {0}` or `kindrs delete node {0}`",
                    member.name()
                ),
            ))
        }
        None => Ok(()),
    }
}

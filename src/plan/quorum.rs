//! What etcd's majority allows. Members are counted from etcd's own list, never from containers.

use crate::base::count::count;
use crate::base::error::{Hint, Result, eyre};
use crate::etcd::Health;
use crate::state::{NodePhase, Observed, ObservedNode};

fn is_majority(part: usize, all: usize) -> bool {
    2 * part > all
}

fn voters(now: &Observed) -> Result<Vec<&str>> {
    let members = now.etcd.as_ref().map_err(|reason| {
        eyre!("etcd's members are unknown: {reason}")
            .hint(format!("see `kindrs status --name {}`", now.name))
    })?;
    Ok(members.iter().filter(|member| member.votes).map(|member| member.name.as_str()).collect())
}

pub(super) fn is_healthy(now: &Observed, name: &str) -> bool {
    now.node(name).and_then(|node| node.etcd.as_ref()).is_some_and(Health::is_healthy)
}

/// Fails with the counts if too few members run, even if all that is unknown turns out well.
pub(super) fn check_running(now: &Observed) -> std::result::Result<(), String> {
    let runs = |name: &&&str| now.node(name).is_some_and(ObservedNode::is_running);
    let possible = || {
        let is_sure = |node: &ObservedNode| node.phase.is_settled();
        let holders = now.group(now.etcd_group()).filter(|node| node.files.etcd_tag.is_some());
        holders
            .filter(|node| node.is_running() || is_sure(node))
            .map(|node| node.name.as_str())
            .collect()
    };
    let voters = voters(now).unwrap_or_else(|_| possible());
    let running = voters.iter().filter(runs).count();
    let all = voters.len();
    if all == 0 || is_majority(running, all) {
        return Ok(());
    }
    Err(format!("only {running} of {all} etcd members run, which is no quorum"))
}

/// Refuses to remove nodes if etcd would be left without a working majority.
pub fn check_removal(now: &Observed, names: &[String]) -> Result<()> {
    if !now.group(now.etcd_group()).any(|node| names.contains(&node.name)) {
        return Ok(());
    }
    let (leaving, staying): (Vec<_>, Vec<_>) =
        voters(now)?.into_iter().partition(|voter| names.iter().any(|name| name == voter));
    let unhealthy: Vec<_> = staying.iter().filter(|name| !is_healthy(now, name)).collect();
    let healthy = staying.len() - unhealthy.len();
    let all = staying.len();
    if leaving.is_empty() || is_majority(healthy, all) {
        return Ok(());
    }
    let error = eyre!(
        "that would break etcd's quorum: {healthy} of the {} left would be healthy",
        count(all, "member")
    );
    Err(unhealthy.into_iter().fold(error, |error, name| error.hint(remedy(now, name))))
}

/// etcd takes no new member while one is down.
pub(super) fn check_addition(now: &Observed) -> Result<()> {
    let Some(name) = voters(now)?.into_iter().find(|name| !is_healthy(now, name)) else {
        return Ok(());
    };
    let is_silent = now.node(name).is_some_and(|node| node.etcd == Some(Health::NoAnswer));
    let state = if is_silent { "does not answer" } else { "is down" };
    Err(eyre!("etcd takes no new member while the one on {name} {state}").hint(remedy(now, name)))
}

fn remedy(now: &Observed, name: &str) -> String {
    match now.node(name) {
        Some(node) if node.phase == NodePhase::Missing => {
            format!("{name} has no container; first run `kindrs delete node {name}`")
        }
        Some(node) if node.etcd == Some(Health::NoAnswer) => {
            format!(
                "the member on {name} may only be slow; try again, or set KINDRS_TIMEOUT_SCALE=3"
            )
        }
        _ => format!("first run `kindrs start node {name}` or `kindrs delete node {name}`"),
    }
}

//! Finishing or undoing what an earlier command left, and getting the API to answer.
//!
//! Work that may hold a user's data is finished. Other work is undone.

use super::planner::Planner;
use super::quorum;
use super::step::{Removal, Step};
use crate::base::error::{Hint, Report, Result, eyre};
use crate::config::{ClusterSpec, Role};
use crate::render::kubeadm::etcd_endpoints;
use crate::state::{Group, NodePhase, Observed, ObservedNode, Restore, RestoreStage};

/// Leaves every node with one container. It needs no API, and starts nothing.
pub fn containers(p: &mut Planner<'_>) {
    match p.now.restore.clone() {
        Some(Restore { stage: RestoreStage::Usable, .. }) => p.push(Step::CommitRestore),
        Some(Restore { run, stage: RestoreStage::Copying, has_previous: true }) => {
            p.push(Step::UndoRestore { run })
        }
        _ => {}
    }
    for ObservedNode { name, phase, .. } in p.now.nodes.clone() {
        match phase {
            NodePhase::Replacing { took_over: true } => p.push(Step::KeepReplacement(name)),
            NodePhase::Replacing { took_over: false } => p.push(Step::UndoReplacement(name)),
            _ => {}
        }
    }
    // One that was made for a port that the control plane then kept.
    if p.now.stored.as_ref().is_ok_and(|spec| !spec.has_load_balancer()) {
        for name in p.now.names(|node| node.group == Group::LoadBalancer && node.never_started()) {
            p.push(Step::RemoveBalancer(name));
        }
    }
}

/// Refuses a cluster that has nothing to work on.
pub fn ensure_served(now: &Observed) -> Result<()> {
    let name = &now.name;
    match &now.restore {
        _ if !now.never_served() => Ok(()),
        Some(_) => Err(eyre!("the restore of cluster {name:?} did not finish")
            .hint("run `kindrs restore snapshot` again")),
        None => Err(eyre!("the creation of cluster {name:?} did not finish").hint(format!(
            "`kindrs apply` with its config makes it anew, and `kindrs delete cluster --name {name}` removes it"
        ))),
    }
}

/// Plans the start of every change: a usable cluster whose API answers, with no work unfinished
/// except on the `doomed` nodes. Of the containers that do not run, those that are `wanted` are
/// started.
pub fn prepare(
    p: &mut Planner<'_>,
    wanted: impl Fn(&ObservedNode) -> bool,
    doomed: &[String],
) -> Result<()> {
    containers(p);
    ensure_served(&p.now)?;
    for node in p.now.nodes.iter().filter(|node| !doomed.contains(&node.name)) {
        if let NodePhase::Unknown(reason) = &node.phase {
            let name = &node.name;
            return Err(eyre!("the state of {name} is unknown: {reason}").hint(format!(
                "try again; if it is broken for good, run `kindrs delete node {name}`"
            )));
        }
    }
    start(p, wanted);
    if let Some(obstacle) = obstacle(&p.now).or_else(|| balancer_obstacle(&p.now)) {
        return Err(no_api(&p.now, &obstacle));
    }
    await_api(p)?;
    nodes(p, doomed)?;
    if p.settle() {
        p.observe_again();
    }
    commit_restore(p);
    Ok(())
}

/// Starts the `wanted` containers, and those that unfinished work needs.
pub(super) fn start(p: &mut Planner<'_>, wanted: impl Fn(&ObservedNode) -> bool) {
    if p.now.is_being_created() {
        p.push(Step::FinishCreation);
        p.observe_again();
    }
    for name in
        p.now.names(|node| node.group == Group::LoadBalancer && node.is_missing() && wanted(node))
    {
        p.push(Step::CreateBalancer(name));
    }
    let is_needed = |node: &ObservedNode| {
        p.history().any(|step| match step {
            Step::UndoRestore { .. } => true,
            Step::UndoReplacement(name) | Step::CreateBalancer(name) => *name == node.name,
            _ => false,
        })
    };
    let names = p.now.names(|node| {
        let is_due = match node.phase {
            NodePhase::Missing => false,
            _ if p.now.restore.is_some() => true,
            NodePhase::Creating => node.files.is_configured,
            // etcd may still count on its vote.
            NodePhase::Leaving => node.files.etcd_tag.is_some() && p.now.api.is_err(),
            // It never started if its cluster's move behind it was cut short.
            _ => wanted(node) || is_needed(node) || node.never_started(),
        };
        is_due && !node.is_running() && !was_started(p, &node.name)
    });
    p.on(names, Step::Start);
}

/// A container that stops again is not started over and over.
fn was_started(p: &Planner<'_>, name: &str) -> bool {
    let mut steps = p.since(|step| matches!(step, Step::Stop(_)));
    steps.any(|step| matches!(step, Step::Start(names) if names.iter().any(|other| other == name)))
}

/// Returns why no API server can work, with the containers that run.
pub(super) fn obstacle(now: &Observed) -> Option<String> {
    if !now.group(Group::ControlPlane).any(ObservedNode::is_running) {
        return Some("no control plane is running".to_owned());
    }
    quorum::check_running(now).err()
}

pub(super) fn balancer_obstacle(now: &Observed) -> Option<String> {
    let balancer = now.group(Group::LoadBalancer).find(|node| !node.is_running())?;
    Some(format!("{} is not running", balancer.name))
}

fn no_api(now: &Observed, reason: &str) -> Report {
    let name = &now.name;
    eyre!("the API of cluster {name:?} does not work: {reason}").hint(format!(
        "see `kindrs status --name {name}`; `kindrs start cluster --name {name}` starts what is stopped"
    ))
}

pub(super) fn await_api(p: &mut Planner<'_>) -> Result<()> {
    let Err(reason) = p.now.api.clone() else { return Ok(()) };
    if p.history().filter(|step| matches!(step, Step::AwaitApi { .. })).count() >= 3 {
        return Err(no_api(&p.now, &reason));
    }
    let after_start = p.history().any(Step::disturbs);
    p.push(Step::AwaitApi { after_start });
    p.observe_again();
    Ok(())
}

/// Ends the joins and removals that were cut short. It needs the API.
pub(super) fn nodes(p: &mut Planner<'_>, doomed: &[String]) -> Result<()> {
    if p.now.restore.is_some() {
        return Ok(());
    }
    let mut joined = Vec::new();
    for node in p.now.nodes.clone().into_iter().filter(|node| !doomed.contains(&node.name)) {
        match node.phase {
            NodePhase::Creating if has_registered(p, &node) && node.is_running() => {
                joined.push(node.name.clone());
                p.push(Step::FinishJoin(node.name));
            }
            NodePhase::Creating if has_registered(p, &node) => {
                let name = node.name;
                return Err(eyre!("{name} has not finished joining, and does not stay up").hint(
                    format!("see `docker logs {name}`, or run `kindrs delete node {name}`"),
                ));
            }
            NodePhase::Creating => remove(p, node.name, Removal::Unfinished)?,
            NodePhase::Leaving => end_removal(p, &node)?,
            _ => {}
        }
    }
    tidy(p, doomed.is_empty())?;
    if !joined.is_empty() {
        p.settle();
        p.push(Step::MarkFinished(joined));
        p.observe_again();
    }
    Ok(())
}

/// Returns whether a new node may have run pods. A Node of its name that is older than its config
/// is another's.
fn has_registered(p: &Planner<'_>, node: &ObservedNode) -> bool {
    node.files.is_configured && (node.registration.is_some() || p.now.api.is_err())
}

pub(super) fn remove(p: &mut Planner<'_>, name: String, why: Removal) -> Result<()> {
    let names = vec![name];
    if !p.is_forecast() {
        quorum::check_removal(&p.now, &names)?;
    }
    p.push(Step::Remove { names, why });
    Ok(())
}

/// A node can come back until etcd, the API or the spec has dropped it.
pub(super) fn end_removal(p: &mut Planner<'_>, node: &ObservedNode) -> Result<()> {
    let name = node.name.clone();
    let is_member = match p.now.is_etcd_member(&name) {
        _ if node.files.etcd_tag.is_none() => true,
        Ok(is_member) => is_member,
        Err(_) if p.is_forecast() => true,
        Err(reason) => {
            return Err(no_api(&p.now, &format!("etcd's members are unknown: {reason}")));
        }
    };
    let is_registered = node.registration.is_some() || p.now.api.is_err();
    if !(is_member && is_registered && p.now.stored()?.node(&name).is_some()) {
        return remove(p, name, Removal::Resumed);
    }
    p.push(Step::Reinstate(name.clone()));
    if !node.is_running() {
        p.push(Step::Start(vec![name]));
    }
    Ok(())
}

/// Repairs leftovers that no node's phase shows. `point` is false where a removal is about to point
/// the API servers anew.
pub(super) fn tidy(p: &mut Planner<'_>, point: bool) -> Result<()> {
    let stored = p.now.stored()?;
    let spec = stored.without(|node| p.now.node(&node.name).is_none());
    if spec != *stored {
        p.push(Step::Commit { spec: spec.clone().into(), changes: Vec::new() });
    }
    if p.now.nodes.iter().any(ObservedNode::is_cordoned) {
        p.push(Step::Uncordon);
    }
    if p.now.bypasses_balancer && balancer_obstacle(&p.now).is_none() {
        p.push(Step::PointAtBalancer);
    }
    for node in misdirected(&p.now, &spec)
        .into_iter()
        .filter(|node| point && node.phase == NodePhase::Running)
    {
        p.push(Step::PointApiServer { spec: spec.clone().into(), name: node.name });
    }
    Ok(())
}

/// Returns the control planes whose API servers know other etcd nodes than `spec` has. A list that
/// the user has patched in is left alone.
pub(super) fn misdirected(now: &Observed, spec: &ClusterSpec) -> Vec<ObservedNode> {
    let ours = format!("https://{}-etcd", now.name);
    let wanted = etcd_endpoints(spec);
    let is_due = |node: &&ObservedNode| {
        let servers = &node.files.etcd_servers;
        let is_ours = !servers.is_empty() && servers.iter().all(|url| url.starts_with(&ours));
        spec.etcd_role() == Role::Etcd
            && spec.node(&node.name).is_some()
            && is_ours
            && *servers != wanted
    };
    now.group(Group::ControlPlane).filter(is_due).cloned().collect()
}

/// Ends a restore whose containers have started, once they are usable.
pub(super) fn commit_restore(p: &mut Planner<'_>) {
    if p.now.restore.is_none() {
        return;
    }
    if !p.history().any(|step| matches!(step, Step::AwaitUsable(_))) {
        p.await_usable();
    }
    p.push(Step::CommitRestore);
    // The snapshot may have been taken of a cluster with unfinished work.
    p.observe_again();
}

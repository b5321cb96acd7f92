//! Stopping and starting containers. With no names, all are meant.

use super::planner::Planner;
use super::recover;
use super::step::Step;
use crate::base::error::{Hint, Result, eyre};
use crate::config::ApiProxy;
use crate::engine::State;
use crate::state::{NodePhase, ObservedNode};

fn is_among(names: &[String], node: &ObservedNode) -> bool {
    names.is_empty() || names.contains(&node.name)
}

pub fn stop(p: &mut Planner<'_>, names: &[String]) -> Result<()> {
    p.first.check_names(names)?;
    recover::containers(p);
    let is_up = |node: &ObservedNode| node.is_up() || node.state == Some(State::Restarting);
    p.on(p.now.names(|node| is_up(node) && is_among(names, node)), Step::Stop);
    Ok(())
}

/// Plans a start. Without `wait`, it leaves the work that needs the API unfinished.
pub fn start(p: &mut Planner<'_>, names: &[String], wait: bool) -> Result<()> {
    p.first.check_names(names)?;
    recover::containers(p);
    if let (true, None, Ok(spec)) = (p.now.never_served(), &p.now.restore, p.now.stored.clone()) {
        p.push(Step::RemoveRemains(p.now.names(|node| !node.is_missing())));
        p.push(Step::CreateCluster(spec.into()));
        return Ok(());
    }
    recover::ensure_served(&p.now)?;
    recover::start(p, |node| is_among(names, node));
    let is_missing = |node: &&ObservedNode| node.is_missing() && node.group.is_node();
    if let Some(node) =
        p.now.nodes.iter().filter(is_missing).find(|node| names.contains(&node.name))
    {
        return Err(eyre!("{} has no container", node.name).hint(MISSING));
    }
    let is_unfinished =
        |node: &ObservedNode| matches!(node.phase, NodePhase::Creating | NodePhase::Leaving);
    if !names.is_empty()
        && !p.history().any(Step::disturbs)
        && !p.now.nodes.iter().any(is_unfinished)
    {
        return Ok(());
    }
    let needs_balancer = p.now.stored()?.networking.api_proxy == ApiProxy::Shared;
    if let Some(obstacle) = recover::obstacle(&p.now) {
        p.push(Step::Warn(format!("{obstacle}, so the API stays down until more nodes do")));
    } else if needs_balancer && recover::balancer_obstacle(&p.now).is_some() {
        p.push(Step::Warn("the load balancer is stopped, so nodes cannot reach the API".into()));
    } else if wait {
        recover::await_api(p)?;
        recover::nodes(p, &[])?;
        p.settle();
        recover::commit_restore(p);
    }
    for name in p.now.names(|node| is_missing(&node)) {
        p.push(Step::Warn(format!("{name} has no container; {MISSING}")));
    }
    Ok(())
}

const MISSING: &str =
    "`kindrs apply` with the cluster's config replaces it, and `kindrs delete node` forgets it";

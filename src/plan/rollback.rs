//! Putting a cluster back in working order after a command has failed.

use super::planner::Planner;
use super::recover;
use super::step::{Removal, Step};
use crate::base::error::Result;
use crate::state::{NodePhase, ObservedNode, Restore, RestoreStage};

/// Plans the rollback of the command `run`. What needs an API that does not answer is left to the
/// next one. Unless `patient`, it does not wait for the nodes that it starts.
pub fn plan(p: &mut Planner<'_>, run: &str, patient: bool) -> Result<()> {
    if let Some(Restore { run: own, stage, has_previous }) = p.now.restore.clone()
        && own == run
        && stage != RestoreStage::Usable
    {
        p.push(Step::UndoRestore { run: own });
        if !has_previous {
            return Ok(());
        }
        p.observe_again();
    }
    recover::containers(p);
    if p.now.is_being_created() || p.now.restore.is_some() {
        return Ok(());
    }
    if p.now.api.is_ok() && !p.is_forecast() {
        nodes(p, run)?;
    }
    let was_up = |node: &ObservedNode| {
        p.first
            .node(&node.name)
            .is_none_or(|old| old.phase != NodePhase::Stopped && !old.is_missing())
    };
    p.on(p.now.names(|node| node.phase == NodePhase::Stopped && was_up(node)), Step::Start);
    let was_restore = p.history().any(|step| matches!(step, Step::UndoRestore { .. }));
    let obstacle = recover::obstacle(&p.now).or_else(|| recover::balancer_obstacle(&p.now));
    if was_restore && patient && obstacle.is_none() {
        p.settle();
    }
    Ok(())
}

fn nodes(p: &mut Planner<'_>, run: &str) -> Result<()> {
    for node in p.now.nodes.clone() {
        match node.phase {
            NodePhase::Creating if node.run == run => {
                recover::remove(p, node.name, Removal::Unfinished)?
            }
            NodePhase::Leaving => recover::end_removal(p, &node)?,
            _ => {}
        }
    }
    let opened = p.history().find_map(|step| match step {
        Step::SetSchedulable { name, schedulable: true } => Some(name.clone()),
        _ => None,
    });
    if let Some(name) =
        opened.filter(|_| p.now.stored.as_ref().is_ok_and(|spec| spec.nodes.len() > 1))
    {
        p.push(Step::SetSchedulable { name, schedulable: false });
    }
    recover::tidy(p, true)
}

//! Saving and restoring a cluster.

use super::planner::Planner;
use super::recover;
use super::step::Step;
use crate::base::error::{Hint, Result, eyre};
use crate::state::{NodePhase, Restore, RestoreStage};

/// Plans the recovery and the checks that come before a snapshot is copied.
pub fn before_saving(p: &mut Planner<'_>) -> Result<()> {
    recover::containers(p);
    recover::ensure_served(&p.now)?;
    if let Some(node) =
        p.now.nodes.iter().find(|node| !node.phase.is_settled() && !node.is_missing())
    {
        let name = &node.name;
        return Err(match &node.phase {
            NodePhase::Unknown(reason) => eyre!("the state of {name} is unknown: {reason}"),
            _ => eyre!("the work on {name} was cut short").hint(format!(
                "run `kindrs start cluster --name {}` first, which ends it",
                p.now.name
            )),
        });
    }
    check_durable(p);
    Ok(())
}

/// Plans a wait, since after a long pause leaders have to be elected again.
pub fn after_saving(p: &mut Planner<'_>) -> Result<()> {
    if p.first.api.is_ok() && recover::balancer_obstacle(&p.now).is_none() {
        p.await_usable();
    }
    Ok(())
}

pub fn restore(p: &mut Planner<'_>) -> Result<()> {
    // What an unfinished restore holds would be overwritten anyway.
    if let Some(Restore { run, stage: RestoreStage::Starting, has_previous }) =
        p.now.restore.clone()
    {
        p.push(Step::UndoRestore { run });
        if has_previous {
            p.observe_again();
            return Ok(());
        }
    } else if p.now.never_served() {
        p.push(Step::RemoveRemains(p.now.names(|node| !node.is_missing())));
    }
    recover::containers(p);
    // If the restore fails, they have to come back.
    check_durable(p);
    p.push(Step::Restore);
    p.push(Step::CommitRestore);
    Ok(())
}

fn check_durable(p: &mut Planner<'_>) {
    p.on(p.now.names(|node| node.group.is_server() && node.is_up()), Step::CheckDurable);
}

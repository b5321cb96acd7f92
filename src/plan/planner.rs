//! A plan in the making.

use super::forecast;
use super::step::{Step, UpgradeStep};
use crate::state::{NodePhase, Observed, ObservedNode};

/// The limit on planning rounds. A command reaches it only if something else changes the cluster.
pub const MAX_ROUNDS: usize = 10;

/// A command plans in rounds. Each takes the cluster as it is, and ends at the first `Step::Observe`.
pub struct Planner<'a> {
    /// The cluster as it will be after the steps so far.
    pub now: Observed,
    /// The cluster as the command found it.
    pub first: &'a Observed,
    /// The steps of earlier rounds.
    done: &'a [Step],
    steps: Vec<Step>,
}

impl<'a> Planner<'a> {
    pub fn new(now: &Observed, first: &'a Observed, done: &'a [Step]) -> Self {
        Self { now: now.clone(), first, done, steps: Vec::new() }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn into_steps(self) -> Vec<Step> {
        self.steps
    }

    pub(super) fn push(&mut self, step: Step) {
        forecast::apply(&mut self.now, &step);
        self.steps.push(step);
    }

    /// Adds a step on some nodes, unless there are none.
    pub(super) fn on(&mut self, names: Vec<String>, step: impl FnOnce(Vec<String>) -> Step) {
        if !names.is_empty() {
            self.push(step(names));
        }
    }

    /// Returns the steps of earlier rounds, then the steps of this one.
    pub(super) fn history(&self) -> impl DoubleEndedIterator<Item = &Step> {
        self.done.iter().chain(&self.steps)
    }

    /// Returns the steps since the last one of some kind, the latest first.
    pub(super) fn since(&self, is_it: fn(&Step) -> bool) -> impl Iterator<Item = &Step> {
        self.history().rev().take_while(move |step| !is_it(step))
    }

    pub(super) fn observe_again(&mut self) {
        if !self.is_forecast() {
            self.steps.push(Step::Observe);
        }
    }

    /// Returns whether the next steps are only shown, and planned again before they run. What etcd
    /// and the API have said is out of date then, so nothing is refused because of it.
    pub(super) fn is_forecast(&self) -> bool {
        self.steps.contains(&Step::Observe)
    }

    /// Waits for a usable cluster if a step has disturbed it. Returns whether one has.
    pub(super) fn settle(&mut self) -> bool {
        let is_due = self.since(|step| matches!(step, Step::AwaitUsable(_))).any(Step::disturbs);
        if is_due {
            self.await_usable();
        }
        is_due
    }

    /// A command does not wait for a node that was broken before it, unless it has worked on that node.
    pub(super) fn await_usable(&mut self) {
        let was_broken = |node: &ObservedNode| {
            self.first.node(&node.name).is_some_and(|old| {
                old.phase == NodePhase::Running && self.first.api.is_ok() && !old.is_ready()
            })
        };
        let is_renewed = |node: &ObservedNode| {
            self.history().any(|step| match step {
                Step::Start(names) | Step::Join { names, .. } => names.contains(&node.name),
                Step::Replace { name, .. } => *name == node.name,
                Step::Upgrade(UpgradeStep::Prepare(_)) => true,
                _ => false,
            })
        };
        let is_restored = |node: &ObservedNode| self.now.restore.is_some() && node.is_running();
        let names = self.now.names(|node| {
            let counts =
                node.phase == NodePhase::Running && (!was_broken(node) || is_renewed(node));
            node.group.is_node() && (counts || is_restored(node))
        });
        self.push(Step::AwaitUsable(names));
    }
}

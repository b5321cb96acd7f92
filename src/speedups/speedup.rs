//! What every speed-up is.

use std::ops::RangeInclusive;

use crate::base::verbose;
use crate::config::ClusterSpec;
use crate::provision::extension::Extension;
use crate::provision::new_nodes::NodeTask;
use crate::tasks::create::Base;
use crate::tasks::create::nodes::Groundwork;
use crate::tasks::membership::join;

pub struct About {
    /// The name in `KINDRS_SPEEDUPS`.
    pub name: &'static str,
    /// The minor versions of Kubernetes for which what it relies on was checked. It is off for others.
    /// `None` says that it relies on nothing in Kubernetes.
    pub checked: Option<RangeInclusive<u64>>,
}

impl About {
    /// Tells `-v 1` that the speed-up has taken effect.
    pub fn log_use(&self, place: &str) {
        tracing::debug!(target: verbose::STEPS, "speed-up {} on {place}", self.name);
    }
}

/// A trick that a cluster does not need. It changes new nodes as an `Extension`, and adds tasks.
pub trait Speedup: Extension {
    fn about(&self) -> &'static About;

    /// Returns tasks that precede the containers of a create or a join.
    fn groundwork(&self, _groundwork: Groundwork) -> Vec<NodeTask<'_>> {
        Vec::new()
    }

    /// Returns tasks for the work of a create.
    fn tasks(&self, _spec: &ClusterSpec, _base: &Base) -> Vec<NodeTask<'_>> {
        Vec::new()
    }

    /// Returns tasks for a join of these nodes.
    fn join_tasks(&self, _names: &[String], _base: &join::Base) -> Vec<NodeTask<'_>> {
        Vec::new()
    }

    /// Returns tasks that follow the wait, and prepare the next create.
    fn last_tasks(&self) -> Vec<NodeTask<'_>> {
        Vec::new()
    }

    /// Returns a task that follows the wait, and ends what would outlast the create. A resumed create
    /// runs it too.
    fn undo(&self, _spec: &ClusterSpec) -> Option<NodeTask<'_>> {
        None
    }
}

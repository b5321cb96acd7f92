//! Tasks, and the graph of (task, node) jobs that they expand to.

use std::time::Duration;

use serde::Serialize;

use crate::base::deadline;
use crate::base::error::{Result, ensure};

/// Tells a task from the others in its graph.
pub trait Id: Copy + PartialEq {
    fn info(self) -> Info;
}

#[derive(Clone, Copy)]
pub struct Info {
    /// For `--timings` and `--dry-run`.
    pub name: &'static str,
    pub description: &'static str,
    pub deadline: Duration,
    /// A task that mostly waits takes no place in the pool, where it could starve the work it waits
    /// for, and it is cancelled when another task fails.
    pub waits: bool,
}

impl Info {
    pub fn within(self, secs: u64) -> Self {
        Self { deadline: deadline::secs(secs), ..self }
    }

    /// For a task that has a bound of its own, with a better error than the executor's.
    pub fn unbounded(self) -> Self {
        Self { deadline: Duration::MAX, ..self }
    }
}

pub struct Task<I> {
    id: I,
    /// `None` runs it once for the whole cluster.
    nodes: Option<Vec<String>>,
    after: Vec<I>,
    after_own: Vec<I>,
}

impl<I: Id> Task<I> {
    pub fn once(id: I) -> Self {
        Self { id, nodes: None, after: Vec::new(), after_own: Vec::new() }
    }

    /// Runs for each of these nodes.
    pub fn on(nodes: &[impl AsRef<str>], id: I) -> Self {
        let nodes = Some(nodes.iter().map(|node| node.as_ref().to_owned()).collect());
        Self { nodes, ..Self::once(id) }
    }

    pub fn id(&self) -> I {
        self.id
    }

    /// Runs after these tasks have ended on all their nodes.
    pub fn after(mut self, tasks: &[I]) -> Self {
        self.after.extend(tasks);
        self
    }

    /// Runs on a node after these tasks have ended on that node.
    pub fn after_own(mut self, tasks: &[I]) -> Self {
        self.after_own.extend(tasks);
        self
    }
}

/// One task on one node.
pub(super) struct Job<I> {
    pub task: I,
    pub node: Option<String>,
    pub needs: Vec<usize>,
}

/// A task as shown to people.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub id: &'static str,
    pub description: &'static str,
    /// Empty for a task that runs once for the whole cluster.
    pub nodes: Vec<String>,
    pub after: Vec<&'static str>,
}

pub struct Graph<I> {
    pub(super) jobs: Vec<Job<I>>,
}

impl<I: Id> Graph<I> {
    /// A task may depend only on earlier ones, so a graph cannot hold a cycle.
    pub fn new(tasks: impl IntoIterator<Item = Task<I>>) -> Result<Self> {
        let (mut jobs, mut known) = (Vec::<Job<I>>::new(), Vec::new());
        for Task { id, nodes, after, after_own } in tasks {
            let name = id.info().name;
            ensure!(!known.contains(&id), "the graph has two tasks named {name}");
            for need in after.iter().chain(&after_own) {
                let needed = need.info().name;
                ensure!(
                    known.contains(need),
                    "task {name} needs {needed}, which does not precede it"
                );
            }
            known.push(id);
            for node in nodes.map_or(vec![None], |nodes| nodes.into_iter().map(Some).collect()) {
                let needed = |job: &Job<I>| {
                    after.contains(&job.task) || (after_own.contains(&job.task) && job.node == node)
                };
                let needs = (0..jobs.len()).filter(|&earlier| needed(&jobs[earlier])).collect();
                jobs.push(Job { task: id, node, needs });
            }
        }
        Ok(Self { jobs })
    }

    /// The tasks that have something to run on.
    pub fn summaries(&self) -> Vec<Summary> {
        let summary = |jobs: &[Job<I>]| {
            let mut needs: Vec<_> = jobs.iter().flat_map(|job| &job.needs).copied().collect();
            // What a needed job waits for itself goes without saying.
            let indirect: Vec<_> = needs.iter().flat_map(|&need| &self.jobs[need].needs).collect();
            needs.retain(|need| !indirect.contains(&need));
            needs.sort_unstable();
            let mut after: Vec<_> =
                needs.iter().map(|&job| self.jobs[job].task.info().name).collect();
            after.dedup();
            let Info { name: id, description, .. } = jobs[0].task.info();
            let nodes = jobs.iter().filter_map(|job| job.node.clone()).collect();
            Summary { id, description, nodes, after }
        };
        self.jobs.chunk_by(|a, b| a.task == b.task).map(summary).collect()
    }
}

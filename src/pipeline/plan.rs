//! Tasks, and the graph of (task, node) jobs that they expand to.

use std::time::Duration;

use futures::future::BoxFuture;
use serde::Serialize;

use super::{Selector, Target};
use crate::deadline;
use crate::error::{Result, ensure};

type Work<'a> = BoxFuture<'a, Result<()>>;

/// Yields the tasks of one concern, in an order in which they could run.
pub type Action<C> = fn() -> Vec<Task<C>>;

enum Body<C> {
    Once(for<'a> fn(&'a C) -> Work<'a>),
    Each(Selector, for<'a> fn(&'a C, &'a str) -> Work<'a>),
}

/// One step of a plan. `C` is the state that all its tasks share.
pub struct Task<C> {
    pub(super) id: &'static str,
    pub(super) description: &'static str,
    pub(super) deadline: Duration,
    pub(super) waits: bool,
    after: Vec<&'static str>,
    after_own: Vec<&'static str>,
    body: Body<C>,
}

impl<C> Task<C> {
    /// A task that runs once for the whole cluster.
    pub fn once(
        id: &'static str,
        description: &'static str,
        body: for<'a> fn(&'a C) -> Work<'a>,
    ) -> Self {
        Self::new(id, description, Body::Once(body))
    }

    /// A task that runs for each selected node, whose name it is given.
    pub fn on(
        selector: Selector,
        id: &'static str,
        description: &'static str,
        body: for<'a> fn(&'a C, &'a str) -> Work<'a>,
    ) -> Self {
        Self::new(id, description, Body::Each(selector, body))
    }

    fn new(id: &'static str, description: &'static str, body: Body<C>) -> Self {
        let (after, after_own) = Default::default();
        Self {
            id,
            description,
            deadline: deadline::secs(180),
            waits: false,
            after,
            after_own,
            body,
        }
    }

    /// Runs after these tasks have ended on all their nodes.
    pub fn after(mut self, tasks: &[&'static str]) -> Self {
        self.after.extend(tasks);
        self
    }

    /// Runs on a node after these tasks have ended on that node.
    pub fn after_own(mut self, tasks: &[&'static str]) -> Self {
        self.after_own.extend(tasks);
        self
    }

    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Marks a task that mostly waits. It takes no place in the pool, where it could starve the
    /// work it waits for, and it is cancelled when another task fails.
    pub fn waits(mut self) -> Self {
        self.waits = true;
        self
    }

    pub(super) fn run<'a>(&self, context: &'a C, node: Option<&'a str>) -> Work<'a> {
        match self.body {
            Body::Once(body) => body(context),
            Body::Each(_, body) => body(context, node.unwrap_or_default()),
        }
    }
}

/// One task on one node.
pub(super) struct Job {
    pub task: usize,
    pub node: Option<String>,
    pub needs: Vec<usize>,
}

/// A task as shown to people.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    pub id: &'static str,
    pub description: &'static str,
    /// Empty for a step that runs once for the whole cluster.
    pub nodes: Vec<String>,
    pub after: Vec<&'static str>,
}

pub struct Plan<C> {
    pub(super) tasks: Vec<Task<C>>,
    pub(super) jobs: Vec<Job>,
}

impl<C> Plan<C> {
    /// A task may depend only on earlier ones, so a plan cannot hold a cycle.
    pub fn new(targets: &[Target], actions: &[Action<C>]) -> Result<Self> {
        Self::of_tasks(targets, actions.iter().flat_map(|action| action()).collect())
    }

    pub(super) fn of_tasks(targets: &[Target], tasks: Vec<Task<C>>) -> Result<Self> {
        let mut jobs: Vec<Job> = Vec::new();
        for (index, task) in tasks.iter().enumerate() {
            let known = |id| tasks[..index].iter().any(|earlier| earlier.id == id);
            ensure!(!known(task.id), "the plan has two tasks named {}", task.id);
            for id in task.after.iter().chain(&task.after_own) {
                ensure!(known(id), "task {} needs {id}, which does not precede it", task.id);
            }
            let nodes = match task.body {
                Body::Once(_) => vec![None],
                Body::Each(selector, _) => {
                    selector.select(targets).into_iter().map(|target| Some(target.name)).collect()
                }
            };
            for node in nodes {
                let needed = |job: &Job| {
                    let id = &tasks[job.task].id;
                    task.after.contains(id) || (task.after_own.contains(id) && job.node == node)
                };
                let needs = (0..jobs.len()).filter(|&earlier| needed(&jobs[earlier])).collect();
                jobs.push(Job { task: index, node, needs });
            }
        }
        Ok(Self { tasks, jobs })
    }

    /// The tasks that have something to run on.
    pub fn steps(&self) -> Vec<Step> {
        let step = |jobs: &[Job]| {
            let task = &self.tasks[jobs[0].task];
            let mut needs: Vec<_> =
                jobs.iter().flat_map(|job| &job.needs).map(|&job| self.jobs[job].task).collect();
            needs.sort_unstable();
            needs.dedup();
            Step {
                id: task.id,
                description: task.description,
                nodes: jobs.iter().filter_map(|job| job.node.clone()).collect(),
                after: needs.into_iter().map(|task| self.tasks[task].id).collect(),
            }
        };
        self.jobs.chunk_by(|a, b| a.task == b.task).map(step).collect()
    }
}

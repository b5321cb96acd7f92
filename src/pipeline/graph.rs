//! A graph of tasks, and the (task, node) jobs that it expands to.

use std::collections::BTreeSet;

use serde::Serialize;

use super::task::{Edge, Handle, Task};
use crate::base::error::{Result, ensure};

pub struct Graph<'a, C = ()> {
    pub(super) tasks: Vec<Task<'a, C>>,
}

/// One task on one node.
pub(super) struct Job {
    /// An index into the graph's tasks.
    pub task: usize,
    pub node: Option<String>,
    /// Indexes into the list of jobs.
    pub needs: Vec<usize>,
}

/// A task as shown to people.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub id: &'static str,
    pub description: &'static str,
    #[serde(skip)]
    pub heading: Option<&'static str>,
    /// The list is empty for a task that runs once for the whole cluster.
    pub nodes: Vec<String>,
    pub after: Vec<&'static str>,
}

impl<C> Default for Graph<'_, C> {
    fn default() -> Self {
        Self { tasks: Vec::new() }
    }
}

impl<'a, C> Graph<'a, C> {
    /// Of the tasks that could start, the one that was added first gets a place in the pool.
    pub fn add(&mut self, mut task: Task<'a, C>) -> Handle {
        let handle = Handle(self.tasks.len());
        for edge in task.before.drain(..) {
            self.tasks[edge.other.0].after.push(Edge { other: handle, ..edge });
        }
        self.tasks.push(task);
        handle
    }

    /// Leaves a task out. Those that follow it still follow all that precedes it.
    pub fn skip(&mut self, task: Handle) {
        self.tasks[task.0].nodes = Some(Vec::new());
    }

    /// Gives a task another body.
    pub fn replace(&mut self, task: Handle, body: impl AsyncFn(&C, &str) -> Result<()> + 'a) {
        self.tasks[task.0].body = Some(Box::new(body));
    }

    pub(super) fn jobs(&self) -> Result<Vec<Job>> {
        self.check()?;
        let mut jobs = Vec::new();
        for (task, Task { nodes, .. }) in self.tasks.iter().enumerate() {
            let job = |node| Job { task, node, needs: Vec::new() };
            match nodes {
                Some(nodes) => jobs.extend(nodes.iter().cloned().map(Some).map(job)),
                None => jobs.push(job(None)),
            }
        }
        for index in 0..jobs.len() {
            let Job { task, node, .. } = &jobs[index];
            jobs[index].needs = Vec::from_iter(self.needs(*task, node.as_deref(), &jobs));
        }
        Ok(jobs)
    }

    /// Returns the jobs that a task waits for on a node. An edge to a task that has no job there leads
    /// on to that task's own dependencies.
    fn needs(&self, task: usize, node: Option<&str>, jobs: &[Job]) -> BTreeSet<usize> {
        let mut needs = BTreeSet::new();
        for &Edge { other: Handle(other), is_per_node } in &self.tasks[task].after {
            let node = node.filter(|_| is_per_node);
            let is_needed = |job: &Job| {
                job.task == other && node.zip(job.node.as_deref()).is_none_or(|(a, b)| a == b)
            };
            let found: Vec<_> = (0..jobs.len()).filter(|&job| is_needed(&jobs[job])).collect();
            if found.is_empty() {
                needs.extend(self.needs(other, node, jobs));
            }
            needs.extend(found);
        }
        needs
    }

    /// Refuses a cycle, and a task that has work to do and no body.
    fn check(&self) -> Result<()> {
        for Task { name, nodes, body, .. } in &self.tasks {
            let is_empty = nodes.as_ref().is_some_and(Vec::is_empty);
            ensure!(is_empty || body.is_some(), "the task {name} has no body");
        }
        let mut left: BTreeSet<_> = (0..self.tasks.len()).collect();
        let is_free = |task: usize, left: &BTreeSet<usize>| {
            self.tasks[task].after.iter().all(|edge| !left.contains(&edge.other.0))
        };
        while let Some(&free) = left.iter().find(|&&task| is_free(task, &left)) {
            left.remove(&free);
        }
        let names: Vec<_> = left.iter().map(|&task| self.tasks[task].name).collect();
        ensure!(names.is_empty(), "these tasks wait for a cycle: {}", names.join(", "));
        Ok(())
    }

    /// Describes the tasks that have something to run on.
    pub fn summaries(&self) -> Result<Vec<Summary>> {
        Ok(self.summarize(&self.jobs()?))
    }

    pub(super) fn summarize(&self, all: &[Job]) -> Vec<Summary> {
        let summary = |jobs: &[Job]| {
            let needs: BTreeSet<_> = jobs.iter().flat_map(|job| &job.needs).collect();
            // What a needed job waits for itself goes without saying.
            let indirect: BTreeSet<_> = needs.iter().flat_map(|&&need| &all[need].needs).collect();
            let direct = needs.difference(&indirect);
            let mut after: Vec<_> = direct.map(|&&job| self.tasks[all[job].task].name).collect();
            after.dedup();
            let Task { name: id, description, heading, .. } = self.tasks[jobs[0].task];
            let nodes = jobs.iter().filter_map(|job| job.node.clone()).collect();
            Summary { id, description, heading, nodes, after }
        };
        all.chunk_by(|a, b| a.task == b.task).map(summary).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::message;

    fn task(name: &'static str, nodes: &[&str]) -> Task<'static> {
        Task::new(name, name).each(nodes, async |_| Ok(()))
    }

    fn order(graph: &Graph<'_>) -> Vec<String> {
        let line = |one: Summary| format!("{} after {}", one.id, one.after.join(" "));
        graph.summaries().unwrap().into_iter().map(line).collect()
    }

    #[test]
    fn an_edge_leads_through_a_task_that_has_nothing_to_do() {
        let mut graph = Graph::default();
        let first = graph.add(task("first", &["a"]));
        let skipped = graph.add(task("skipped", &["a"]).after(first));
        let elsewhere = graph.add(task("elsewhere", &["b"]).after_own(skipped));
        let milestone = graph.add(Task::milestone("milestone").after_own(elsewhere));
        graph.add(task("last", &["a"]).after_own(milestone));
        graph.add(task("inserted", &["c"]).before(milestone));
        graph.skip(skipped);
        let expected = [
            "first after ",
            "elsewhere after first",
            "last after first inserted",
            "inserted after ",
        ];
        assert_eq!(order(&graph), expected);
    }

    #[test]
    fn a_cycle_and_a_missing_body_are_refused() {
        let mut graph = Graph::default();
        let first = graph.add(task("first", &["a"]));
        graph.add(task("second", &[]).after(first).before(first));
        assert!(message(&graph.summaries().unwrap_err()).ends_with("cycle: first, second"));
        graph.add(Task::new("third", ""));
        assert_eq!(message(&graph.summaries().unwrap_err()), "the task third has no body");
    }
}

//! Runs each job of a graph as soon as its own dependencies are met.

use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::event::{CURRENT_TASK, Event, Events, Outcome};
use super::graph::{Graph, Job};
use super::task::Task;
use super::timings::{Span, Timings};
use crate::base::deadline;
use crate::base::error::{Report, Result, combine, eyre};

/// How long waits go on after a failure, so that nodes failing for one cause are all reported.
const FAILURE_GRACE: Duration = Duration::from_secs(1);
/// How long work goes on after an interrupt, so that the engine is not left in mid-request.
const INTERRUPT_GRACE: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Executor {
    pub events: Events,
    pub interrupt: CancellationToken,
    /// The most jobs that work at one time.
    pub pool: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Pending,
    Running,
    Ended(Outcome),
}

impl Executor {
    pub fn new(events: Events, interrupt: CancellationToken) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { events, interrupt, pool: (2 * cores).clamp(8, 32) }
    }

    /// After a failure, tasks that have begun still reach their remaining nodes and no other task
    /// starts. The error names every job that failed. Nothing is running when this returns.
    pub async fn run<C>(&self, graph: &Graph<'_, C>, context: &C) -> Result<Timings> {
        let jobs = graph.jobs()?;
        self.events.send(Event::Planned(graph.summarize(&jobs)));
        let begin = Instant::now();
        let failed = CancellationToken::new();
        let mut states = vec![State::Pending; jobs.len()];
        let mut begun = Vec::new();
        let mut spans = vec![None; jobs.len()];
        let mut errors = Vec::new();
        let mut running = FuturesUnordered::new();
        let mut working = 0;
        loop {
            for (index, job) in jobs.iter().enumerate() {
                let task = &graph.tasks[job.task];
                let due = states[index] == State::Pending
                    && job.needs.iter().all(|&need| states[need] == State::Ended(Outcome::Done))
                    && (task.waits || working < self.pool)
                    && (errors.is_empty() || begun.contains(&job.task))
                    && !self.interrupt.is_cancelled();
                if due {
                    states[index] = State::Running;
                    begun.push(job.task);
                    working += usize::from(!task.waits);
                    let failed = &failed;
                    running.push(async move {
                        let start = begin.elapsed();
                        (index, start, self.run_job(task, job, context, failed).await)
                    });
                }
            }
            let Some((index, start, result)) = running.next().await else { break };
            let job = &jobs[index];
            let task = &graph.tasks[job.task];
            let outcome = match result {
                Some(Ok(())) => Outcome::Done,
                Some(Err(error)) => {
                    errors.push((index, describe(error, task.description, job.node.as_deref())));
                    failed.cancel();
                    Outcome::Failed
                }
                None => Outcome::Cancelled,
            };
            let node = job.node.clone();
            let end = begin.elapsed();
            states[index] = State::Ended(outcome);
            working -= usize::from(!task.waits);
            let needs = job.needs.clone();
            spans[index] = Some(Span { task: task.name, node: node.clone(), start, end, needs });
            self.events.send(Event::Ended { task: task.name, node, outcome, took: end - start });
        }
        self.events.send(Event::Finished);
        errors.sort_by_key(|(index, _)| *index);
        combine(errors.into_iter().map(|(_, error)| error).collect())?;
        if states.iter().any(|state| *state != State::Ended(Outcome::Done)) {
            return Err(eyre!("interrupted"));
        }
        Ok(Timings::new(spans.into_iter().flatten().collect()))
    }

    /// Returns `None` if the job was cancelled.
    async fn run_job<C>(
        &self,
        task: &Task<'_, C>,
        job: &Job,
        context: &C,
        failed: &CancellationToken,
    ) -> Option<Result<()>> {
        self.events.send(Event::Started { task: task.name, node: job.node.clone() });
        let work = task.body.as_ref()?.call(context, job.node.as_deref().unwrap_or_default());
        let work = CURRENT_TASK.scope(task.name, work);
        let interrupt_grace = if task.waits { Duration::ZERO } else { INTERRUPT_GRACE };
        tokio::select! {
            result = deadline::within(task.deadline, "this step to end", work) => Some(result),
            () = after(&self.interrupt, interrupt_grace) => None,
            () = after(failed, FAILURE_GRACE), if task.waits => None,
        }
    }
}

async fn after(token: &CancellationToken, grace: Duration) {
    token.cancelled().await;
    tokio::time::sleep(grace).await;
}

fn describe(error: Report, description: &str, node: Option<&str>) -> Report {
    match node {
        Some(node) => error.wrap_err(format!("{description} failed on {node}")),
        None => error.wrap_err(format!("{description} failed")),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;
    use crate::base::error::{bail, message};

    fn workers(count: usize) -> Vec<String> {
        (0..count).map(|n| format!("w{n}")).collect()
    }

    fn task<'a>(name: &'static str) -> Task<'a> {
        Task::new(name, name)
    }

    async fn run(graph: Graph<'_>) -> Result<Timings> {
        let executor =
            Executor { events: Events::new(drop), interrupt: Default::default(), pool: 2 };
        executor.run(&graph, &()).await
    }

    #[tokio::test]
    async fn the_pool_is_bounded() {
        let active = Cell::new(0);
        let seen = RefCell::new(Vec::new());
        let mut graph = Graph::default();
        graph.add(task("a").each(workers(7), async |_| {
            active.set(active.get() + 1);
            seen.borrow_mut().push(active.get());
            tokio::task::yield_now().await;
            active.set(active.get() - 1);
            Ok(())
        }));
        run(graph).await.unwrap();
        let seen = seen.take();
        assert_eq!((seen.len(), seen.iter().max()), (7, Some(&2)));
    }

    #[tokio::test]
    async fn a_node_does_not_wait_for_its_siblings() {
        let log = RefCell::new(Vec::new());
        let release = tokio::sync::Notify::new();
        // w0 ends its first task only once w1 has ended its second.
        let work = async |node: &str| {
            let task = CURRENT_TASK.get();
            match (task, node) {
                ("a", "w0") => release.notified().await,
                ("b", _) => release.notify_one(),
                _ => {}
            }
            log.borrow_mut().push(format!("{task} {node}"));
            Ok(())
        };
        let mut graph = Graph::default();
        let first = graph.add(task("a").each(workers(2), work));
        let second = graph.add(task("b").each(workers(2), work).after_own(first));
        graph.add(task("c").once(async || work("").await).after(second));
        run(graph).await.unwrap();
        assert_eq!(log.take(), ["a w1", "b w1", "a w0", "b w0", "c "]);
    }

    #[tokio::test]
    async fn every_failure_is_reported_and_dependents_never_start() {
        let fail = async |node: &str| bail!("{node} broke");
        let mut graph = Graph::default();
        let first = graph.add(task("a").each(workers(5), fail));
        graph.add(task("b").each(workers(5), fail).after_own(first));
        let text = message(&run(graph).await.unwrap_err());
        for n in 0..5 {
            assert!(text.contains(&format!("a failed on w{n}: w{n} broke")), "{text}");
        }
        assert!(!text.contains("b failed"), "{text}");
    }

    #[tokio::test]
    async fn a_failure_cancels_waits() {
        let mut graph = Graph::default();
        graph.add(task("waiting").waits().once(std::future::pending));
        graph.add(task("a").once(async || bail!("no")));
        assert_eq!(message(&run(graph).await.unwrap_err()), "a failed: no");
    }

    #[tokio::test]
    async fn a_deadline_ends_a_task() {
        let mut graph = Graph::default();
        graph.add(task("Hurried").within(0).once(std::future::pending));
        assert!(message(&run(graph).await.unwrap_err()).starts_with("Hurried failed: gave up"));
    }
}

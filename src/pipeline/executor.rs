//! Runs each job of a graph as soon as its own dependencies are met.

use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::event::{Event, Events, Outcome};
use super::graph::{Graph, Id, Job};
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
    ///
    /// `work` gets the task and its node's name, which is empty for a task that runs once.
    pub async fn run<I: Id>(
        &self,
        graph: &Graph<I>,
        work: impl AsyncFn(I, &str) -> Result<()>,
    ) -> Result<Timings> {
        self.events.send(Event::Planned(graph.summaries()));
        let begin = Instant::now();
        let failed = CancellationToken::new();
        let mut states = vec![State::Pending; graph.jobs.len()];
        let mut begun = Vec::new();
        let mut spans = vec![None; graph.jobs.len()];
        let mut errors = Vec::new();
        let mut running = FuturesUnordered::new();
        let mut working = 0;
        loop {
            for (index, job) in graph.jobs.iter().enumerate() {
                let task = job.task.info();
                let due = states[index] == State::Pending
                    && job.needs.iter().all(|&need| states[need] == State::Ended(Outcome::Done))
                    && (task.waits || working < self.pool)
                    && (errors.is_empty() || begun.contains(&job.task))
                    && !self.interrupt.is_cancelled();
                if due {
                    states[index] = State::Running;
                    begun.push(job.task);
                    working += usize::from(!task.waits);
                    let (failed, work) = (&failed, &work);
                    running.push(async move {
                        let start = begin.elapsed();
                        (index, start, self.run_job(job, work, failed).await)
                    });
                }
            }
            let Some((index, start, result)) = running.next().await else { break };
            let job = &graph.jobs[index];
            let task = job.task.info();
            let outcome = match result {
                Some(Ok(())) => Outcome::Done,
                Some(Err(error)) => {
                    errors.push((index, describe(error, task.description, job.node.as_deref())));
                    failed.cancel();
                    Outcome::Failed
                }
                None => Outcome::Cancelled,
            };
            let (node, end) = (job.node.clone(), begin.elapsed());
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

    /// `None` means that the job was cancelled.
    async fn run_job<I: Id>(
        &self,
        job: &Job<I>,
        work: &impl AsyncFn(I, &str) -> Result<()>,
        failed: &CancellationToken,
    ) -> Option<Result<()>> {
        let task = job.task.info();
        self.events.send(Event::Started { task: task.name, node: job.node.clone() });
        let work = Box::pin(work(job.task, job.node.as_deref().unwrap_or_default()));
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
    use crate::pipeline::graph::{Info, Task};

    #[derive(Clone, Copy, PartialEq)]
    enum Named {
        First,
        Second,
        Last,
        Waiting,
        Hurried,
    }
    use Named::*;

    impl Id for Named {
        fn info(self) -> Info {
            let name = ["a", "b", "c", "Waiting", "Hurried"][self as usize];
            let deadline = Duration::from_millis(if self == Hurried { 1 } else { 60_000 });
            Info { name, description: name, deadline, waits: self == Waiting }
        }
    }

    fn on(workers: usize, id: Named) -> Task<Named> {
        Task::on(&(0..workers).map(|n| format!("w{n}")).collect::<Vec<_>>(), id)
    }

    async fn run(
        tasks: Vec<Task<Named>>,
        work: impl AsyncFn(Named, &str) -> Result<()>,
    ) -> Result<Timings> {
        let executor =
            Executor { events: Events::new(drop), interrupt: Default::default(), pool: 2 };
        executor.run(&Graph::new(tasks).unwrap(), work).await
    }

    #[tokio::test]
    async fn the_pool_is_bounded() {
        let (active, seen) = (Cell::new(0), RefCell::new(Vec::new()));
        let work = async |_, _: &str| {
            active.set(active.get() + 1);
            seen.borrow_mut().push(active.get());
            tokio::task::yield_now().await;
            active.set(active.get() - 1);
            Ok(())
        };
        run(vec![on(7, First)], work).await.unwrap();
        let seen = seen.take();
        assert_eq!((seen.len(), seen.iter().max()), (7, Some(&2)));
    }

    #[tokio::test]
    async fn a_node_does_not_wait_for_its_siblings() {
        let (log, release) = (RefCell::new(Vec::new()), tokio::sync::Notify::new());
        // w0 ends its first task only once w1 has ended its second.
        let work = async |id: Named, node: &str| {
            match (id, node) {
                (First, "w0") => release.notified().await,
                (Second, _) => release.notify_one(),
                _ => {}
            }
            log.borrow_mut().push(format!("{} {node}", id.info().name));
            Ok(())
        };
        let second = on(2, Second).after_own(&[First]);
        run(vec![on(2, First), second, Task::once(Last).after(&[Second])], work).await.unwrap();
        assert_eq!(log.take(), ["a w1", "b w1", "a w0", "b w0", "c "]);
    }

    #[tokio::test]
    async fn every_failure_is_reported_and_dependents_never_start() {
        let tasks = vec![on(5, First), on(5, Second).after_own(&[First])];
        let text = message(&run(tasks, async |_, node| bail!("{node} broke")).await.unwrap_err());
        for n in 0..5 {
            assert!(text.contains(&format!("a failed on w{n}: w{n} broke")), "{text}");
        }
        assert!(!text.contains("b failed"), "{text}");
    }

    #[tokio::test]
    async fn a_failure_cancels_waits() {
        let work = async |id, _: &str| match id {
            Waiting => std::future::pending().await,
            _ => bail!("no"),
        };
        let result = run(vec![Task::once(Waiting), Task::once(First)], work).await;
        assert_eq!(message(&result.unwrap_err()), "a failed: no");
    }

    #[tokio::test]
    async fn a_deadline_ends_a_task() {
        let result =
            run(vec![Task::once(Hurried)], async |_, _| std::future::pending().await).await;
        assert!(message(&result.unwrap_err()).starts_with("Hurried failed: gave up"));
    }

    #[test]
    fn a_dependency_must_come_first() {
        assert!(Graph::new([on(1, First).after(&[Second]), on(1, Second)]).is_err());
    }
}

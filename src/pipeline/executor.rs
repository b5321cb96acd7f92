//! Runs each job of a plan as soon as its own dependencies are met.

use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::timings::Span;
use super::{Event, Events, Outcome, Plan, Timings};
use crate::deadline;
use crate::error::{Report, Result, combine, eyre};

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
    pub async fn run<C: Sync>(&self, plan: &Plan<C>, context: &C) -> Result<Timings> {
        self.events.send(Event::Planned(plan.steps()));
        let begin = Instant::now();
        let failed = CancellationToken::new();
        let mut states = vec![State::Pending; plan.jobs.len()];
        let mut begun = vec![false; plan.tasks.len()];
        let mut spans = vec![None; plan.jobs.len()];
        let mut errors = Vec::new();
        let mut running = FuturesUnordered::new();
        let mut working = 0;
        loop {
            for (index, job) in plan.jobs.iter().enumerate() {
                let task = &plan.tasks[job.task];
                let due = states[index] == State::Pending
                    && job.needs.iter().all(|&need| states[need] == State::Ended(Outcome::Done))
                    && (task.waits || working < self.pool)
                    && (errors.is_empty() || begun[job.task])
                    && !self.interrupt.is_cancelled();
                if due {
                    states[index] = State::Running;
                    begun[job.task] = true;
                    working += usize::from(!task.waits);
                    let failed = &failed;
                    running.push(async move {
                        let start = begin.elapsed();
                        (index, start, self.run_job(plan, index, context, failed).await)
                    });
                }
            }
            let Some((index, start, result)) = running.next().await else { break };
            let job = &plan.jobs[index];
            let task = &plan.tasks[job.task];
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
            spans[index] = Some(Span { task: task.id, node: node.clone(), start, end, needs });
            self.events.send(Event::Ended { task: task.id, node, outcome, took: end - start });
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
    async fn run_job<C>(
        &self,
        plan: &Plan<C>,
        index: usize,
        context: &C,
        failed: &CancellationToken,
    ) -> Option<Result<()>> {
        let job = &plan.jobs[index];
        let task = &plan.tasks[job.task];
        self.events.send(Event::Started { task: task.id, node: job.node.clone() });
        let work = task.run(context, job.node.as_deref());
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
    use std::sync::Mutex;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use futures::FutureExt;

    use super::*;
    use crate::error::{bail, message};
    use crate::pipeline::{Group, Selector, Target, Task};

    #[derive(Default)]
    struct Log {
        lines: Mutex<Vec<String>>,
        active: AtomicUsize,
        peak: AtomicUsize,
        release: tokio::sync::Notify,
    }

    impl Log {
        async fn note(&self, line: String) -> Result<()> {
            self.peak.fetch_max(self.active.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::task::yield_now().await;
            self.active.fetch_sub(1, SeqCst);
            self.lines.lock().unwrap().push(line);
            Ok(())
        }
    }

    async fn run(workers: usize, tasks: Vec<Task<Log>>) -> (Log, Result<Timings>) {
        let worker = |n| Target { name: format!("w{n}"), group: Group::Worker };
        let targets: Vec<_> = (0..workers).map(worker).collect();
        let executor =
            Executor { events: Events::new(drop), interrupt: Default::default(), pool: 2 };
        let log = Log::default();
        let result = executor.run(&Plan::of_tasks(&targets, tasks).unwrap(), &log).await;
        (log, result)
    }

    fn noting(id: &'static str) -> Task<Log> {
        Task::on(Selector::Workers, id, id, |log: &Log, node| log.note(node.to_owned()).boxed())
    }

    #[tokio::test]
    async fn the_pool_is_bounded() {
        let (log, result) = run(7, vec![noting("a")]).await;
        result.unwrap();
        assert_eq!((log.lines.lock().unwrap().len(), log.peak.load(SeqCst)), (7, 2));
    }

    #[tokio::test]
    async fn a_node_does_not_wait_for_its_siblings() {
        // w0 ends its first task only once w1 has ended its second.
        let first = Task::on(Selector::Workers, "a", "a", |log: &Log, node| {
            Box::pin(async move {
                if node == "w0" {
                    log.release.notified().await;
                }
                log.note(format!("a {node}")).await
            })
        });
        let second = Task::on(Selector::Workers, "b", "b", |log: &Log, node| {
            log.note(format!("b {node}")).inspect(|_| log.release.notify_one()).boxed()
        });
        let last = Task::once("c", "c", |log: &Log| log.note("c".into()).boxed());
        let (log, _) = run(2, vec![first, second.after_own(&["a"]), last.after(&["b"])]).await;
        assert_eq!(*log.lines.lock().unwrap(), ["a w1", "b w1", "a w0", "b w0", "c"]);
    }

    #[tokio::test]
    async fn every_failure_is_reported_and_dependents_never_start() {
        let failing = Task::on(Selector::Workers, "a", "Joining", |_: &Log, node| {
            Box::pin(async move { bail!("{node} broke") })
        });
        let (log, result) = run(5, vec![failing, noting("b").after_own(&["a"])]).await;
        let text = message(&result.unwrap_err());
        for n in 0..5 {
            assert!(text.contains(&format!("Joining failed on w{n}: w{n} broke")), "{text}");
        }
        assert!(log.lines.lock().unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_failure_cancels_waits() {
        let forever = Task::once("a", "a", |_: &Log| std::future::pending().boxed()).waits();
        let failing = Task::once("b", "Writing", |_: &Log| Box::pin(async { bail!("no") }));
        let (_, result) = run(0, vec![forever, failing]).await;
        assert_eq!(message(&result.unwrap_err()), "Writing failed: no");
    }

    #[tokio::test]
    async fn a_deadline_ends_a_task() {
        let forever = Task::once("a", "Waiting", |_: &Log| std::future::pending().boxed());
        let (_, result) = run(0, vec![forever.deadline(Duration::from_millis(1))]).await;
        assert!(message(&result.unwrap_err()).starts_with("Waiting failed: gave up"));
    }

    #[test]
    fn a_dependency_must_come_first() {
        assert!(Plan::of_tasks(&[], vec![noting("a").after(&["b"]), noting("b")]).is_err());
    }
}

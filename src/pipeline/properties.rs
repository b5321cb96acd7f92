//! The executor, on random graphs with random failures and interrupts.

use std::collections::BTreeSet;
use std::sync::Mutex;

use proptest::collection::vec;
use proptest::prelude::*;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::base::error::{Result, ensure, message};

const IDS: [&str; 5] = ["a", "b", "c", "d", "e"];
const NODES: [&str; 3] = ["w0", "w1", "w2"];

/// A task's index and a node's.
type Job = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    Began(Job),
    Succeeded(Job),
    Failed(Job),
    /// Its future is gone, whether or not it had ended.
    Dropped(Job),
}

struct World {
    /// For each job: how often it yields, and whether it then fails.
    script: Vec<Vec<(u8, bool)>>,
    interrupter: Option<Job>,
    interrupt: CancellationToken,
    seen: Mutex<Vec<Seen>>,
}

struct Alive<'a>(&'a World, Job);

impl Drop for Alive<'_> {
    fn drop(&mut self) {
        self.0.seen.lock().unwrap().push(Seen::Dropped(self.1));
    }
}

impl World {
    async fn work(&self, task: usize, node: &str) -> Result<()> {
        let job = (task, NODES.iter().position(|name| *name == node).unwrap());
        let _alive = Alive(self, job);
        let (yields, fails) = self.script[task][job.1];
        self.seen.lock().unwrap().push(Seen::Began(job));
        if self.interrupter == Some(job) {
            self.interrupt.cancel();
        }
        for _ in 0..yields {
            tokio::task::yield_now().await;
        }
        self.seen.lock().unwrap().push(if fails {
            Seen::Failed(job)
        } else {
            Seen::Succeeded(job)
        });
        ensure!(!fails, "{job:?} broke");
        Ok(())
    }
}

proptest! {
    #![proptest_config(crate::base::seeded::config(512))]

    #[test]
    fn order_is_kept_no_error_is_lost_and_nothing_outlives_the_run(
        // Whether a task waits for an earlier one: not at all, on its own node, or on all.
        edges in vec(vec(0..3u8, IDS.len()), IDS.len()),
        waits in vec(any::<bool>(), IDS.len()),
        script in vec(vec((0..6u8, proptest::bool::weighted(0.06)), NODES.len()), IDS.len()),
        interrupter in proptest::option::weighted(0.3, (0..IDS.len(), 0..NODES.len())),
        pool in 1..5usize,
    ) {
        let earlier = |of: usize, kind| (0..of).filter(|&on| edges[of][on] == kind).collect::<Vec<_>>();
        let interrupt = CancellationToken::new();
        let executor = Executor { events: Events::new(drop), interrupt: interrupt.clone(), pool };
        let world = World { script, interrupter, interrupt, seen: Mutex::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let mut graph = Graph::default();
        let handles = |tasks: Vec<usize>| tasks.into_iter().map(Handle);
        for (index, name) in IDS.into_iter().enumerate() {
            let task = Task::new(name, name).on(NODES);
            let task = task.run(async move |world: &World, node| world.work(index, node).await);
            let task = task.after_own(handles(earlier(index, 1))).after(handles(earlier(index, 2)));
            graph.add(if waits[index] { task.waits() } else { task });
        }
        let run = executor.run(&graph, &world);
        let error = runtime.block_on(run).err().map(|e| message(&e));

        let mut alive = BTreeSet::new();
        let mut done = BTreeSet::new();
        for seen in world.seen.lock().unwrap().iter() {
            match *seen {
                Seen::Began((task, node)) => {
                    let own = earlier(task, 1).into_iter().map(|on| (on, node));
                    let all = earlier(task, 2).into_iter();
                    let all = all.flat_map(|on| (0..NODES.len()).map(move |node| (on, node)));
                    prop_assert!(own.chain(all).all(|need| done.contains(&need)));
                    prop_assert!(!done.contains(&(task, node)) && alive.insert((task, node)));
                    prop_assert!(alive.iter().filter(|(task, _)| !waits[*task]).count() <= pool);
                }
                Seen::Succeeded(job) => _ = done.insert(job),
                Seen::Failed(job) => {
                    let words = format!("{job:?} broke");
                    prop_assert!(error.as_ref().is_some_and(|text| text.contains(&words)));
                }
                Seen::Dropped(job) => _ = alive.remove(&job),
            }
        }
        prop_assert!(alive.is_empty());
        prop_assert_eq!(error.is_none(), done.len() == IDS.len() * NODES.len());
    }
}

//! Work on a thread and runtime of its own. So it suits any runtime of the caller's, and can finish
//! in `Drop`.

use std::sync::Arc;
use std::thread::JoinHandle;

use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::error::Error;
use crate::base::error::{Result, eyre};
use crate::base::{deadline, secrets};
use crate::engine::Engine;
use crate::pipeline::{Event, Events, Executor};

/// Work on a thread of its own. Dropping it interrupts the work, and waits for its end.
pub(super) struct Job<T> {
    thread: Option<JoinHandle<()>>,
    interrupt: CancellationToken,
    result: oneshot::Receiver<Result<T>>,
}

/// A job's runtime, which serves the job's connections for as long as this lives.
pub(super) struct Background(Option<Runtime>);

impl Drop for Background {
    fn drop(&mut self) {
        // Unlike a plain drop, this is allowed inside the caller's runtime.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl<T: Send + 'static> Job<T> {
    pub fn start(work: impl AsyncFnOnce(Engine, Executor) -> Result<T> + Send + 'static) -> Self {
        Self::start_lasting(async move |engine, executor, _| work(engine, executor).await)
    }

    /// Starts work whose result needs a connection to stay open.
    pub fn start_lasting(
        work: impl AsyncFnOnce(Engine, Executor, Arc<Background>) -> Result<T> + Send + 'static,
    ) -> Self {
        let interrupt = CancellationToken::new();
        let (sender, result) = oneshot::channel();
        let executor = Executor::new(Events::new(show), interrupt.clone());
        let run = move || {
            deadline::check_scale()?;
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            let runtime = runtime.worker_threads(2).enable_all().build()?;
            let handle = runtime.handle().clone();
            let background = Arc::new(Background(Some(runtime)));
            handle.block_on(async {
                work(Engine::connect().await?, executor, background.clone()).await
            })
        };
        // Without optimisation, the futures outgrow a thread's default stack.
        let thread = std::thread::Builder::new().name("kindrs".into()).stack_size(16 << 20);
        Self { thread: thread.spawn(move || drop(sender.send(run()))).ok(), interrupt, result }
    }

    pub async fn finish(mut self) -> Result<T, Error> {
        outcome((&mut self.result).await.ok())
    }

    /// Blocks until the work is done.
    pub fn wait(mut self) -> Result<T, Error> {
        self.thread.take().map(JoinHandle::join);
        outcome(self.result.try_recv().ok())
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        self.interrupt.cancel();
        self.thread.take().map(JoinHandle::join);
    }
}

fn outcome<T>(result: Option<Result<T>>) -> Result<T, Error> {
    result
        .unwrap_or_else(|| Err(eyre!("the thread of kindrs has panicked, or could not start")))
        .map_err(Error::of)
}

/// Prints an event with `eprintln`, which the test harness holds back unless the test fails.
fn show(event: Event) {
    if let Event::Notice(text) | Event::Warning(text) = event {
        eprintln!("kindrs: {}", secrets::hide(&text));
    }
}

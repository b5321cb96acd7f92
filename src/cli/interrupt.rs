//! SIGINT, SIGTERM and a closed terminal. None kills the process, so locks and temporary files go.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::deadline;
use crate::error::{Hint, Result, eyre};
use crate::pipeline::Events;

/// CI runners kill a job ten seconds after they have asked it to end.
const CLEAN_UP_SECS: u64 = 9;

#[derive(Default)]
pub struct Interrupts {
    token: CancellationToken,
    received: OnceLock<Signal>,
    listening: AtomicBool,
    cleans_up: AtomicBool,
}

impl Interrupts {
    /// Until this is called there is nothing to clean up, and a signal also ends a read from stdin.
    pub fn listen(self: &Arc<Self>, events: &Events) -> Result<()> {
        if self.listening.swap(true, Ordering::SeqCst) {
            return Ok(());
        }
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        // Elsewhere it may be ignored on purpose, as under nohup.
        let mut hangup =
            std::io::stderr().is_terminal().then(|| signal(SignalKind::hangup())).transpose()?;
        let (this, events) = (self.clone(), events.clone());
        tokio::spawn(async move {
            let received = tokio::select! {
                _ = interrupt.recv() => Signal::INT,
                _ = terminate.recv() => Signal::TERM,
                Some(()) = async { hangup.as_mut()?.recv().await } => Signal::HUP,
            };
            this.received.get_or_init(|| received);
            if this.cleans_up.load(Ordering::SeqCst) {
                events.notice("Interrupted; cleaning up ...");
            }
            this.token.cancel();
            // For a command that is stuck in a call that cannot be cancelled.
            tokio::time::sleep(deadline::secs(CLEAN_UP_SECS) + Duration::from_millis(600)).await;
            std::process::exit(1);
        });
        Ok(())
    }

    /// From now on the command is given time to end by itself. The token tells it to.
    pub fn defer(&self) -> CancellationToken {
        self.cleans_up.store(true, Ordering::SeqCst);
        self.token.clone()
    }

    /// Waits for a signal.
    pub async fn received(&self) -> Signal {
        self.token.cancelled().await;
        self.received.get().copied().unwrap_or(Signal::TERM)
    }

    pub async fn guard<T>(&self, command: impl Future<Output = Result<T>>) -> Result<T> {
        let give_up = async {
            self.token.cancelled().await;
            if !self.cleans_up.load(Ordering::SeqCst) {
                return eyre!("interrupted");
            }
            tokio::time::sleep(deadline::secs(CLEAN_UP_SECS)).await;
            eyre!("interrupted, and cleaning up took too long")
                .hint("`kindrs apply` finishes a cluster, and `kindrs delete cluster` removes it")
        };
        tokio::select! {
            result = command => result,
            error = give_up => Err(error),
        }
    }
}

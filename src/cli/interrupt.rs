//! SIGINT, SIGTERM and a closed terminal. None kills the process, so locks and temporary files go.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::base::deadline;
use crate::base::error::{Hint, Result, eyre};
use crate::base::os::{self, Signal};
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
    /// Starts handling signals. Before this call there is nothing to clean up, and a signal also
    /// ends a read from stdin.
    pub fn listen(self: &Arc<Self>, events: &Events) -> Result<()> {
        if self.listening.swap(true, Ordering::SeqCst) {
            return Ok(());
        }
        let signal = os::next_signal()?;
        let this = self.clone();
        let events = events.clone();
        tokio::spawn(async move {
            let received = signal.await;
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

    /// Gives the command time to clean up after an interrupt. Returns the token that announces one.
    pub fn defer(&self) -> CancellationToken {
        self.cleans_up.store(true, Ordering::SeqCst);
        self.token.clone()
    }

    /// Waits for a signal.
    pub async fn received(&self) -> Signal {
        self.token.cancelled().await;
        self.received.get().copied().unwrap_or(Signal::Terminate)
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

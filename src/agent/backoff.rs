//! Pauses between attempts, short enough that nothing lags behind an API server that just came up.

use std::time::Duration;

use crate::base::error::{self, Report, Result};

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Backoff {
    pause: Duration,
    logged: String,
}

impl Backoff {
    /// Logs a failure, unless it repeats the last one, and pauses.
    pub async fn fail(&mut self, error: Report) {
        let message = error::message(&error);
        if message != self.logged {
            eprintln!("{message}; retrying");
            self.logged = message;
        }
        self.pause = (self.pause * 2).clamp(FIRST, LONGEST);
        tokio::time::sleep(self.pause).await;
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// Ends one round of a control loop: waits for `change` after a success, or pauses for a retry.
    pub async fn next_round(&mut self, outcome: Result<()>, change: impl Future<Output = ()>) {
        match outcome {
            Ok(()) => {
                self.reset();
                change.await;
            }
            Err(error) => self.fail(error).await,
        }
    }
}

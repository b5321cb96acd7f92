//! Waiting for a named condition.

use std::time::Duration;

use super::deadline;
use super::error::{Result, message};

pub enum Check<T> {
    Done(T),
    /// The condition does not hold yet, for this reason.
    NotYet(String),
}

/// Repeats `check` until it is done or fails. `condition` completes "waiting for ...", and the error
/// after `limit` adds the last reason.
pub async fn until<T>(
    condition: &str,
    limit: Duration,
    pause: Duration,
    mut check: impl AsyncFnMut() -> Result<Check<T>>,
) -> Result<T> {
    let mut last = "it does not answer".to_owned();
    let repeat = Box::pin(async {
        loop {
            match check().await? {
                Check::Done(value) => return Ok(value),
                Check::NotYet(reason) => last = reason,
            }
            tokio::time::sleep(pause).await;
        }
    });
    let waited = tokio::time::timeout(limit, repeat).await;
    waited.unwrap_or_else(|_| Err(deadline::expired(limit, &format!("{condition}: {last}"))))
}

/// Like [`until`], for an `attempt` whose every failure may pass.
pub async fn until_ok<T>(
    condition: &str,
    limit: Duration,
    pause: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let check = async || {
        Ok(attempt().await.map_or_else(|error| Check::NotYet(message(&error)), Check::Done))
    };
    until(condition, limit, pause, check).await
}

/// Returns the pause between two checks. A slow check means a busy host, so the pause grows with
/// it.
pub fn pause_after(look: Duration) -> Duration {
    (look * 3).clamp(Duration::from_millis(80), Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_error_has_the_last_reason_even_if_a_check_hangs() {
        let mut reasons = ["it boots", "it has no leader"].into_iter();
        let check = async || match reasons.next() {
            Some(reason) => Ok(Check::<()>::NotYet(reason.to_owned())),
            None => std::future::pending().await,
        };
        let error = until("etcd", Duration::from_millis(500), Duration::ZERO, check).await;
        assert!(message(&error.unwrap_err()).ends_with("waiting for etcd: it has no leader"));
    }
}

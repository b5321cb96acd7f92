//! Deadlines, all stretched by one setting for slow hosts.

use std::sync::LazyLock;
use std::time::Duration;

use super::error::{Hint, Report, Result, eyre};

const SCALE_VARIABLE: &str = "KINDRS_TIMEOUT_SCALE";

static SCALE: LazyLock<Option<f64>> = LazyLock::new(|| match std::env::var(SCALE_VARIABLE) {
    Ok(text) if !text.is_empty() => text.parse().ok().filter(|n| (1.0..=100.0).contains(n)),
    _ => Some(1.0),
});

/// Refuses a setting that would otherwise be ignored.
pub fn check_scale() -> Result<()> {
    SCALE.map(drop).ok_or_else(|| {
        eyre!("{SCALE_VARIABLE} must be a number from 1 to 100")
            .hint(format!("{SCALE_VARIABLE}=3 makes every deadline three times as long"))
    })
}

/// Returns the factor by which this host is allowed to be slow.
pub fn scale() -> f64 {
    SCALE.unwrap_or(1.0)
}

/// Returns a deadline that is `secs` long on an ordinary host.
pub fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs).mul_f64(scale())
}

/// A wait ran out, so the answer is unknown.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Expired(String);

pub fn expired(limit: Duration, waiting_for: &str) -> Report {
    Report::new(Expired(format!("gave up after {}s of waiting for {waiting_for}", limit.as_secs())))
        .hint(format!("on a slow or busy host, set {SCALE_VARIABLE}=3 to stretch every deadline"))
}

/// Runs `work` for at most `limit`; `waiting_for` completes "waiting for ...".
pub fn within<T>(
    limit: Duration,
    waiting_for: &str,
    work: impl Future<Output = Result<T>>,
) -> impl Future<Output = Result<T>> {
    // Each async wrapper holds its argument twice, so unboxed futures soon outgrow the stack.
    let work = Box::pin(work);
    async move {
        tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(expired(limit, waiting_for)))
    }
}

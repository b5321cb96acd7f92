//! Repeating requests whose failure may pass.

use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use kube::core::Status;

use super::transport::REQUEST_SECS;
use crate::base::deadline;
use crate::base::error::Report;

/// A refusal with one of these in its message comes from a server that has yet to catch up: with a new
/// type, a new namespace's default account, its own namespaces or its own range for Services.
const NOT_YET: [&str; 6] = [
    "could not find the requested resource",
    "serviceaccount \"default\" not found",
    "namespaces \"default\" not found",
    "namespaces \"kube-system\" not found",
    "namespaces \"kube-public\" not found",
    "does not match the current range",
];

pub trait Failure {
    /// Returns whether the same request may succeed in a moment.
    fn is_transient(&self) -> bool;
}

impl Failure for Status {
    fn is_transient(&self) -> bool {
        // Server-side apply also reports an unknown field or a wrong type as an internal error.
        let is_malformed = self.message.contains("typed patch object");
        (self.code >= 500 && !is_malformed)
            || self.code == 429
            || self.reason == "Conflict"
            || NOT_YET.iter().any(|words| self.message.contains(words))
    }
}

impl Failure for kube::Error {
    fn is_transient(&self) -> bool {
        match self {
            Self::Api(status) => status.is_transient(),
            _ => true,
        }
    }
}

impl Failure for Report {
    fn is_transient(&self) -> bool {
        self.chain().find_map(|cause| cause.downcast_ref()).is_some_and(kube::Error::is_transient)
    }
}

/// Repeats a request for long enough to outlast an API server's start or an election in etcd.
pub(super) async fn retry<T, E: Failure>(request: impl AsyncFn() -> Result<T, E>) -> Result<T, E> {
    retry_for(deadline::secs(7), request).await
}

/// Repeats a request until its pauses add up to `patience`.
pub async fn retry_for<T, E: Failure>(
    patience: Duration,
    request: impl AsyncFn() -> Result<T, E>,
) -> Result<T, E> {
    let pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_millis(400))
        .with_total_delay(Some(patience))
        .without_max_times();
    // Requests that hang take no pauses, so they need a bound of their own.
    let end = Instant::now() + patience.max(deadline::secs(REQUEST_SECS));
    (|| request()).retry(pauses).when(|error| error.is_transient() && Instant::now() < end).await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn only_a_refusal_that_may_pass_is_followed_by_another_try() {
        for (code, reason, message, passes) in [
            (422, "Invalid", "the provided network does not match the current range", true),
            (422, "Invalid", "spec.ports: Required value", false),
            (500, "", "failed calling webhook", true),
            (500, "", "failed to create typed patch object", false),
            (409, "Conflict", "the object has been modified", true),
            (409, "AlreadyExists", "it already exists", false),
            (404, "NotFound", "namespaces \"kube-system\" not found", true),
            (404, "NotFound", "namespaces \"mistyped\" not found", false),
        ] {
            let is_first = Cell::new(true);
            let refusal =
                || kube::Error::Api(Status::failure(message, reason).with_code(code).into());
            let request = async || if is_first.replace(false) { Err(refusal()) } else { Ok(()) };
            assert_eq!(retry(request).await.is_ok(), passes, "{message}");
        }
    }
}

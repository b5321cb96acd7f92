//! Making a request to the engine, and reading its refusals.

use std::time::Duration;

use bollard::errors::Error as ApiError;
use futures::{FutureExt, TryFutureExt};

use crate::base::deadline;
use crate::base::error::{Report, Result, WrapErr, ensure, eyre};

/// Every call sets its own deadline, so bollard's must never come first.
pub(super) const NO_TIMEOUT: u64 = 30 * 24 * 3600;

/// Makes one request that should be quick. `what` completes "cannot ...".
pub(super) fn call<T>(
    what: &str,
    request: impl Future<Output = Result<T, ApiError>>,
) -> impl Future<Output = Result<T>> {
    call_within(deadline::secs(120), what, request)
}

pub(super) fn call_within<T>(
    limit: Duration,
    what: &str,
    request: impl Future<Output = Result<T, ApiError>>,
) -> impl Future<Output = Result<T>> {
    let answer = deadline::within(limit, "the engine", request.map_err(to_report));
    answer.map(move |answer| answer.wrap_err_with(|| format!("cannot {what}")))
}

/// An answer in which the engine said no.
#[derive(Debug, thiserror::Error)]
#[error("{}", message.trim())]
pub(super) struct Refusal {
    pub status: u16,
    pub message: String,
}

/// Keeps the engine's words and drops the client library's.
pub(super) fn to_report(error: ApiError) -> Report {
    match error {
        ApiError::DockerResponseServerError { status_code, message } => {
            Refusal { status: status_code, message }.into()
        }
        ApiError::DockerStreamError { error } => Refusal { status: 200, message: error }.into(),
        other => eyre!("{}", Report::new(other).root_cause()),
    }
}

pub(super) fn refusal(error: &Report) -> Option<&Refusal> {
    error.chain().find_map(|link| link.downcast_ref())
}

/// Returns whether the engine refused with one of these phrases, given in lower case.
pub(super) fn refused_with(error: &Report, phrases: &[&str]) -> bool {
    refusal(error).is_some_and(|refusal| mentions(&refusal.message, phrases))
}

pub(super) fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Turns "not found" into `None`.
pub(super) fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if refusal(&error).is_some_and(|refusal| refusal.status == 404) => Ok(None),
        other => other.map(Some),
    }
}

/// Refuses a name with characters that would change a request, as bollard does not escape names in
/// URLs.
pub(super) fn url_safe(name: &str) -> Result<&str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-:@/[]".contains(c);
    let proper = |part: &str| !matches!(part, "" | "." | "..");
    ensure!(
        name.chars().all(allowed) && name.split('/').all(proper),
        "{name:?} is not a valid name"
    );
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_change_a_request() {
        assert!(url_safe("localhost:5000/a/b_c:v1.2@sha256:ab").is_ok());
        for name in ["", "a?force=1", "a#b", "../info", "a b", "a%2f", "/a"] {
            assert!(url_safe(name).is_err(), "{name}");
        }
    }
}

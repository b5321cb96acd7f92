//! The one error type that other crates see.

use std::fmt;

use crate::base::error::{Report, hints, message};
use crate::base::secrets;

/// What went wrong, then what to try. The text is for people, and may change.
#[derive(thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(super) fn of(report: Report) -> Self {
        let hints = hints(&report).into_iter().map(|hint| format!("\nHint: {hint}"));
        Self(secrets::hide(&(message(&report) + &hints.collect::<String>())))
    }
}

// A test that returns an error shows it in this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

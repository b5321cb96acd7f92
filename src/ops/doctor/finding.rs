//! The result of one check.

use serde::Serialize;

use crate::base::error::{Report, hints, message};

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    /// Which of the config's `engines` it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    pub status: Verdict,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// The check cannot be made from this machine.
    Skipped,
    Warning,
    /// Creation is certain to fail.
    Error,
}

impl Finding {
    pub(super) fn new(check: &'static str, status: Verdict, message: impl Into<String>) -> Self {
        Self { check, engine: None, status, message: message.into(), fix: None }
    }

    pub(super) fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Returns the message, with the engine that it is about.
    pub fn text(&self) -> String {
        let engine = self.engine.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        format!("{engine}{}", self.message)
    }

    pub(super) fn of_error(check: &'static str, error: &Report) -> Self {
        let fix = hints(error).into_iter().next();
        Self { fix, ..Self::new(check, Verdict::Error, message(error)) }
    }
}

//! Errors that keep the next step apart from the cause.

pub use color_eyre::eyre::{Report, Result, WrapErr, bail, ensure, eyre};
use tokio_util::sync::CancellationToken;

/// Attaches what the user can try next.
pub trait Hint {
    /// Adds a hint, which is shown on its own line below the error.
    fn hint(self, text: impl Into<String>) -> Self;
}

impl Hint for Report {
    fn hint(self, text: impl Into<String>) -> Self {
        Report::new(Advice { text: text.into(), cause: self })
    }
}

impl<T> Hint for Result<T> {
    fn hint(self, text: impl Into<String>) -> Self {
        self.map_err(|error| error.hint(text))
    }
}

/// Returns a command for a hint, quoted so that a shell takes it as it stands.
pub fn pasteable<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    format!("`{}`", shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default())
}

/// A link in an error chain that holds a hint instead of a cause.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
struct Advice {
    text: String,
    #[source]
    cause: Report,
}

/// Returns the chain of causes on one line, without the hints.
pub fn message(error: &Report) -> String {
    let mut text = String::new();
    for link in error.chain().filter(|link| !link.is::<Advice>()) {
        // It would print the whole answer, and its source has the words that matter.
        if let Some(kube::Error::Api(_)) = link.downcast_ref() {
            continue;
        }
        let link = link.to_string();
        // Some libraries repeat their source in their own message.
        if text.is_empty() {
            text = link;
        } else if !text.ends_with(&link) {
            text = format!("{text}: {link}");
        }
    }
    text
}

/// Returns the hints in an error, most specific first.
pub fn hints(error: &Report) -> Vec<String> {
    let advice = error.chain().rev().filter_map(|link| link.downcast_ref::<Advice>());
    advice.map(|advice| advice.text.clone()).collect()
}

/// Reports several failures as one, each with its own hints.
pub fn combine(mut errors: Vec<Report>) -> Result<()> {
    if errors.len() <= 1 {
        return errors.pop().map_or(Ok(()), Err);
    }
    let mut text = format!("{} failures", errors.len());
    let mut advice = Vec::new();
    for error in &errors {
        text.push_str("\n- ");
        text.push_str(&message(error).replace('\n', "\n  "));
        for hint in hints(error) {
            if !advice.contains(&hint) {
                advice.push(hint);
            }
        }
    }
    Err(advice.into_iter().fold(eyre!(text), Hint::hint))
}

/// Goes through every result, and reports all the failures as one.
pub fn all_ok<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<()> {
    combine(results.into_iter().filter_map(Result::err).collect())
}

/// Combines the result of some work with that of its cleanup. The first error stays the cause.
pub fn with_cleanup<T>(work: Result<T>, cleanup: Result<()>) -> Result<T> {
    match (work, cleanup) {
        (Err(first), Err(later)) => {
            let error = first.hint(format!("cleaning up failed too: {}", message(&later)));
            Err(hints(&later).into_iter().fold(error, Hint::hint))
        }
        (work, cleanup) => cleanup.and(work),
    }
}

/// Returns whether an error of this type is among the causes.
pub fn is<E: std::error::Error + 'static>(error: &Report) -> bool {
    error.chain().any(|cause| cause.is::<E>())
}

/// Drops `work` once `interrupt` is cancelled.
pub async fn unless_interrupted<T>(
    interrupt: &CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    interrupt.run_until_cancelled(work).await.unwrap_or_else(|| Err(eyre!("interrupted")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hints_stay_out_of_the_message() {
        let error = eyre!("disk full").hint("free space").wrap_err("cannot write").hint("retry");
        assert_eq!(message(&error), "cannot write: disk full");
        assert_eq!(hints(&error), ["free space", "retry"]);
    }

    #[test]
    fn a_refusal_by_kubernetes_is_said_once() {
        let refusal = kube::Error::Api(kube::core::Status::failure("no room", "Invalid").into());
        assert_eq!(
            message(&Report::new(refusal).wrap_err("cannot add")),
            "cannot add: no room: Invalid"
        );
    }

    #[test]
    fn a_failed_cleanup_is_added_to_the_first_error() {
        let error = with_cleanup::<()>(Err(eyre!("a")), Err(eyre!("b").hint("x"))).unwrap_err();
        assert_eq!(message(&error), "a");
        assert_eq!(hints(&error), ["cleaning up failed too: b", "x"]);
        assert_eq!(message(&with_cleanup(Ok(()), Err(eyre!("b"))).unwrap_err()), "b");
    }

    #[test]
    fn combining_keeps_every_cause_and_repeats_no_hint() {
        let error = combine(vec![eyre!("a").hint("x"), eyre!("b").hint("x")]).unwrap_err();
        assert_eq!(message(&error), "2 failures\n- a\n- b");
        assert_eq!(hints(&error), ["x"]);
    }
}

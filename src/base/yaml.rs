//! YAML as Kubernetes' Go programs read and write it.

pub mod tree;

use serde::Serialize;
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::{self, Event, Parser};

use super::error::{Hint, Report, Result, eyre};

const MAX_VALUES: usize = 5_000_000;
const MAX_DOCUMENTS: usize = 20_000;
const MAX_DEPTH: usize = 128;

/// Reads every document that is not empty. Errors never quote the text, which may hold keys.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    Ok(serde_saphyr::from_multiple_with_options(text, options)?)
}

/// Returns the limits for users' files, as CRDs and big kubeconfigs exceed the usual ones. The
/// caller must limit the text's size.
pub fn large_file_options() -> serde_saphyr::Options {
    let budget = serde_saphyr::budget! {
        max_events: 4 * MAX_VALUES, max_nodes: MAX_VALUES, max_documents: MAX_DOCUMENTS,
        max_depth: MAX_DEPTH,
    };
    serde_saphyr::options! { with_snippet: false, emit_comments: false, budget: budget }
}

/// Returns the error for a file that is valid but exceeds the limits of [`large_file_options`].
pub fn over_limit(error: &serde_saphyr::Error) -> Option<Report> {
    let limit = match error.budget_breach()? {
        BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } => format!("{MAX_VALUES} values"),
        BudgetBreach::Documents { .. } => format!("{MAX_DOCUMENTS} documents"),
        BudgetBreach::Depth { .. } => format!("{MAX_DEPTH} levels of nesting"),
        _ => return Some(eyre!("it is over the limit on anchors and aliases")),
    };
    Some(eyre!("it is over the limit of {limit}"))
}

/// Reads a user's manifests.
pub fn manifests(text: &str) -> Result<Vec<Value>> {
    let mut options = large_file_options();
    options.legacy_octal_numbers = true;
    // As kubectl has it, and as some published manifests need.
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    let documents = serde_saphyr::from_multiple_with_options(text, options);
    let documents =
        documents.map_err(|error| over_limit(&error).unwrap_or_else(|| error.into()))?;
    match second_object(text) {
        Some(line) => Err(eyre!("an object has a second `kind` and `metadata`, near line {line}")
            .hint("put `---` between two objects, or in a list begin each with `- `")),
        None => Ok(documents),
    }
}

/// Returns the line at which a map turns out to be two objects, of which the later would replace
/// the earlier.
fn second_object(text: &str) -> Option<usize> {
    #[derive(Default)]
    struct Map {
        awaits_value: bool,
        kinds: usize,
        metadata: usize,
    }
    let options = granit_parser::options! { strict_indentation: false };
    let mut parser = Parser::new_from_str_with_options(text, options);
    // None stands for a list.
    let mut open: Vec<Option<Map>> = Vec::new();
    while let Some(Ok((event, span))) = parser.next_event() {
        let (word, opens) = match &event {
            Event::Scalar { value, .. } => (&**value, None),
            Event::Alias { .. } => ("", None),
            Event::MappingStart { .. } => ("", Some(Some(Map::default()))),
            Event::SequenceStart { .. } => ("", Some(None)),
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                open.pop();
                continue;
            }
            _ => continue,
        };
        if let Some(Some(map)) = open.last_mut() {
            map.awaits_value = !map.awaits_value;
            map.kinds += usize::from(map.awaits_value && word == "kind");
            map.metadata += usize::from(map.awaits_value && word == "metadata");
            if map.kinds > 1 && map.metadata > 1 {
                return Some(span.start.line());
            }
        }
        open.extend(opens);
    }
    None
}

pub fn to_string(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_comments_is_skipped() {
        let comments = "  # old: value\n".repeat(2000);
        let text = format!("a:\n{comments}  b: 1\nc:\n-\n{comments}  d: 2\n");
        assert_eq!(
            manifests(&text).unwrap(),
            [serde_json::json!({"a": {"b": 1}, "c": [{"d": 2}]})]
        );
    }

    #[test]
    fn manifests_past_a_limit_are_refused_for_that() {
        let refusal = |text: String| manifests(&text).unwrap_err().to_string();
        assert_eq!(
            refusal("a: 1\n---\n".repeat(20_001)),
            "it is over the limit of 20000 documents"
        );
    }
}

//! YAML as Kubernetes' Go programs read and write it.

pub mod tree;

use serde::Serialize;
use serde_json::Value;

use crate::error::Result;

/// Reads every document that is not empty. Errors never quote the text, which may hold keys.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    Ok(serde_saphyr::from_multiple_with_options(text, options)?)
}

pub fn to_string(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

//! YAML as Kubernetes' Go programs read and write it.

use serde::Serialize;
use serde_json::Value;

use crate::error::Result;

/// Reads every document that is not empty.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(text)?)
}

pub fn to_string(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

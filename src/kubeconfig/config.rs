//! Parsing a kubeconfig's text.

use serde_json::{Map, Value};

use crate::base::error::{Result, bail, ensure, eyre};
use crate::base::yaml;

pub(super) type Config = Map<String, Value>;

pub(super) const LISTS: [&str; 3] = ["clusters", "contexts", "users"];

/// Parses a kubeconfig. Errors give only a position, since the parser's messages quote secrets.
pub(super) fn parse(text: &str) -> Result<Config> {
    let documents = serde_saphyr::from_multiple_with_options(text, yaml::large_file_options());
    let mut documents: Vec<Value> = documents.map_err(|error| {
        let line = error.location().map(|at| format!(" (line {})", at.line()));
        let invalid = || eyre!("it is not valid YAML{}", line.unwrap_or_default());
        yaml::over_limit(&error).unwrap_or_else(invalid)
    })?;
    ensure!(documents.len() <= 1, "it holds several YAML documents");
    let config = match documents.pop() {
        None | Some(Value::Null) => Config::new(),
        Some(Value::Object(config)) => config,
        Some(_) => bail!("it is not a kubeconfig"),
    };
    ensure!(config.get("kind").is_none_or(|kind| kind == "Config"), "its `kind` is not Config");
    for list in LISTS {
        let valid = config.get(list).is_none_or(|items| items.is_array() || items.is_null());
        ensure!(valid, "its `{list}` is not a list");
    }
    Ok(config)
}

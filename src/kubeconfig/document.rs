//! The content of one kubeconfig file, and the changes made to it.

use serde_json::{Map, Value};

use super::{Entry, splice};
use crate::base::error::{Hint, Result, bail, ensure, eyre};
use crate::base::yaml;

pub(super) type Config = Map<String, Value>;

const LISTS: [&str; 3] = ["clusters", "contexts", "users"];
const CURRENT: &str = "current-context";

#[derive(Default)]
pub(super) struct Document {
    text: String,
    before: Config,
    config: Config,
}

impl Document {
    pub fn parse(text: String) -> Result<Self> {
        let config = parse(&text).hint("correct the file, or name another with --kubeconfig")?;
        Ok(Self { text, before: config.clone(), config })
    }

    pub fn merge(&mut self, entry: &Entry) {
        self.config.entry("apiVersion").or_insert("v1".into());
        self.config.entry("kind").or_insert("Config".into());
        for (list, item) in entry.items() {
            if !self.replace(list, &item) {
                match self.config.entry(list).or_insert(Value::Null) {
                    Value::Array(items) => items.push(item),
                    empty => *empty = Value::Array(vec![item]),
                }
            }
        }
        self.config.insert(CURRENT.into(), entry.name().into());
    }

    pub fn refresh(&mut self, entry: &Entry) {
        for (list, item) in entry.items().iter().filter(|(list, _)| *list != "contexts") {
            self.replace(list, item);
        }
    }

    pub fn remove(&mut self, name: &str) {
        for list in LISTS {
            if let Some(Value::Array(items)) = self.config.get_mut(list) {
                items.retain(|item| item["name"] != name);
            }
        }
        if self.config.get(CURRENT).is_some_and(|current| current == name) {
            self.config.shift_remove(CURRENT);
        }
    }

    /// Whether the list had an item of that name.
    fn replace(&mut self, list: &str, item: &Value) -> bool {
        let items = self.config.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        let mut found = false;
        for old in items.filter(|old| old["name"] == item["name"]) {
            *old = item.clone();
            found = true;
        }
        found
    }

    /// The new text of the file, if its meaning has changed.
    pub fn changed_text(&self) -> Result<Option<String>> {
        if self.config == self.before {
            return Ok(None);
        }
        let faithful = |text: &String| parse(text).is_ok_and(|read| read == self.config);
        let text = match splice::rewrite(&self.text, &self.before, &self.config).filter(faithful) {
            Some(text) => text,
            None if self.text.trim_start().starts_with('{') => {
                serde_json::to_string_pretty(&self.config)? + "\n"
            }
            None => splice::render(&self.config)?,
        };
        ensure!(faithful(&text), "it has a value that would change when written back");
        Ok(Some(text))
    }
}

/// Errors give a position at most, since the parser's messages quote the text and its secrets.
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

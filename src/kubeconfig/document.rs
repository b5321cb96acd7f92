//! The content of one kubeconfig file, and the changes made to it.

use serde_json::Value;

use super::config::{Config, LISTS, parse};
use super::entry::Entry;
use super::splice;
use crate::base::error::{Hint, Result, ensure};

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

    /// Replaces the items of the same name, and returns whether there were any.
    fn replace(&mut self, list: &str, item: &Value) -> bool {
        let items = self.config.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        let mut found = false;
        for old in items.filter(|old| old["name"] == item["name"]) {
            *old = item.clone();
            found = true;
        }
        found
    }

    /// Returns the new text of the file, if its meaning has changed.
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

impl Entry {
    /// Returns a whole kubeconfig with only this entry.
    pub fn to_yaml(&self) -> Result<String> {
        let mut document = Document::default();
        document.merge(self);
        Ok(document.changed_text()?.unwrap_or_default())
    }
}

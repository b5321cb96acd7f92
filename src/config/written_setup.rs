//! Keeping a setup as it was written, so that a printed config has it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::reader::{Fields, Reader};
use super::{WrittenSetup, mounts};
use crate::base::error::{Hint, Result, eyre};
use crate::base::secrets;
use crate::base::yaml::tree::{Content, Node};

/// In a step's JSON: a value, a variable or an argument named like a secret, or a URL with a query.
static LIKELY_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)(?:passw|token|secret|(?:api|access|private).?key)[\w-]*(?:":|",|[= ])|://[^"\s]*[?@]"#)
        .expect("the pattern is valid")
});

/// The directory that a setup's paths are relative to. `own` is the config's.
pub(super) fn directory(reader: &mut Reader, fields: &Fields, own: &Path) -> PathBuf {
    let named = fields.get("setupDirectory").and_then(|field| {
        let text = reader.text(Some(field))?;
        match Path::new(&text).starts_with("~") {
            true => reader.check(field.line(), mounts::absolute(&text)),
            false => Some(own.join(text)),
        }
    });
    named.unwrap_or_else(|| own.into())
}

impl WrittenSetup {
    /// None if the config has no steps.
    pub(super) fn read(fields: &Fields, directory: &Path) -> Option<Self> {
        let Content::List(items) = &fields.get("setup")?.node.content else { return None };
        let steps = items.iter().filter(|item| !item.is_null()).map(|item| exact("", item));
        let setup = Self {
            steps: steps.collect(),
            directory: directory.components().collect::<PathBuf>().to_string_lossy().into_owned(),
            is_cached: fields.get("setupCache").and_then(|field| field.node.boolean())
                == Some(true),
        };
        Some(setup).filter(|setup| !setup.steps.is_empty())
    }

    /// Whether a step says `stored`, and so stands for one that a cluster has.
    pub fn refers_to_stored(&self) -> bool {
        self.steps.iter().any(|step| stored_number(step).is_some())
    }

    /// Puts the steps of a cluster's setup, `current`, where this one says `stored`.
    pub(super) fn fill_stored(&mut self, current: Option<&Self>) -> Result<()> {
        for step in &mut self.steps {
            let Some(number) = stored_number(step) else { continue };
            let index = number.as_u64().and_then(|n| usize::try_from(n.checked_sub(1)?).ok());
            let stored = current.zip(index).and_then(|(current, index)| current.steps.get(index));
            let stored = stored.ok_or_else(|| {
                eyre!("a step of `setup` says `stored: {number}`, but no cluster has that step")
                    .hint("`get config` leaves out steps that may hold a secret; write it out")
            })?;
            *step = stored.clone();
        }
        Ok(())
    }

    /// With a reference in the place of each step that may hold a secret.
    pub(super) fn without_secrets(&self) -> Self {
        let shown = |(step, number): (&Value, u64)| {
            let text = step.to_string();
            let is_secret = LIKELY_SECRET.is_match(&text) || secrets::hide(&text) != text;
            if is_secret { json!({"stored": number}) } else { step.clone() }
        };
        Self { steps: self.steps.iter().zip(1..).map(shown).collect(), ..self.clone() }
    }

    /// Adds its fields to the top level of a config.
    pub(super) fn add_to(&self, config: &mut Value) {
        config["setupDirectory"] = json!(self.directory);
        if self.is_cached {
            config["setupCache"] = true.into();
        }
        config["setup"] = json!(self.steps);
    }
}

fn stored_number(step: &Value) -> Option<&Value> {
    step.as_object().filter(|fields| fields.len() == 1)?.get("stored")
}

/// The value of `field` as JSON that reads back the same: `1.10` as a version stays text.
fn exact(field: &str, node: &Node) -> Value {
    match &node.content {
        Content::Map(_) if field == "values" => node.to_json(false, &[]),
        Content::Map(entries) => {
            let entry = |key: &String, value| (key.clone(), exact(key, value));
            Value::Object(entries.iter().map(|it| entry(&it.key, &it.value)).collect())
        }
        Content::List(items) => items.iter().map(|item| exact(field, item)).collect(),
        Content::Scalar(..) if node.is_null() && field != "command" => Value::Null,
        Content::Scalar(text, _) => {
            let typed = node.to_json(false, &[]);
            let keeps_spelling = !typed.is_null() && format!("{typed}") == *text;
            if keeps_spelling { typed } else { text.as_str().into() }
        }
    }
}

//! Reading a setup as it was written, so that a printed config has it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::mounts;
use super::reader::{Fields, Reader};
use crate::base::yaml::tree::{Content, Node};
use crate::config::spec::WrittenSetup;

/// Returns the directory that a setup's paths are relative to. `own` is the config's.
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

/// Reads the setup as it was written. Returns `None` if the config has no steps.
pub(super) fn read(fields: &Fields, directory: &Path) -> Option<WrittenSetup> {
    let Content::List(items) = &fields.get("setup")?.node.content else { return None };
    let steps = items.iter().filter(|item| !item.is_null()).map(|item| exact("", item));
    let setup = WrittenSetup {
        steps: steps.collect(),
        directory: directory.components().collect::<PathBuf>().to_string_lossy().into_owned(),
        is_cached: fields.get("setupCache").and_then(|field| field.node.boolean()) == Some(true),
    };
    Some(setup).filter(|setup| !setup.steps.is_empty())
}

/// Returns the value of `field` as JSON that reads back the same: `1.10` as a version stays text.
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

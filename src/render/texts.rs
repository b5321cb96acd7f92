//! Editing the strings in a JSON value.

use serde_json::Value;

/// Sets a text to what `change` gives for it, if that gives anything.
pub(super) fn edit_text(value: &mut Value, change: impl Fn(&str) -> Option<String>) {
    if let Some(new) = value.as_str().and_then(change) {
        *value = new.into();
    }
}

/// Applies [`edit_text`] to every string at any depth.
pub(super) fn edit_texts(value: &mut Value, change: &impl Fn(&str) -> Option<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| edit_texts(item, change)),
        Value::Object(fields) => fields.values_mut().for_each(|field| edit_texts(field, change)),
        text => edit_text(text, change),
    }
}

//! Helpers for the fields of a document.

use serde_json::Value;

/// Returns the strings in a list, or none if it is absent.
pub fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Adds the items that a list lacks.
pub fn append(list: &mut Value, items: impl IntoIterator<Item = impl Into<Value>>) {
    let mut all = Vec::new();
    let present = list.as_array().cloned().unwrap_or_default();
    for item in present.into_iter().chain(items.into_iter().map(Into::into)) {
        if !all.contains(&item) {
            all.push(item);
        }
    }
    *list = all.into();
}

/// Sets a field unless a patch did.
pub fn set_default(field: &mut Value, value: impl Into<Value>) {
    if field.is_null() {
        *field = value.into();
    }
}

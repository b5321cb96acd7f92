//! Command-line arguments, which v1beta3 holds as a map and v1beta4 as a list.
//!
//! While patching they are a map, in which a repeated flag has a list of values.

use serde_json::{Map, Value, json};

use crate::base::error::{Result, bail, ensure};

/// Where documents hold arguments.
pub const PLACES: [&str; 5] = [
    "/apiServer/extraArgs",
    "/controllerManager/extraArgs",
    "/scheduler/extraArgs",
    "/etcd/local/extraArgs",
    "/nodeRegistration/kubeletExtraArgs",
];

/// Turns every argument list in a document or a merge patch into a map.
pub fn to_maps(document: &mut Value) -> Result<()> {
    for place in PLACES {
        let Some(args) = document.pointer_mut(place) else { continue };
        if let Value::Array(list) = args {
            *args = list_to_map(place, list)?.into();
        }
        for (name, value) in args.as_object().into_iter().flatten() {
            let is_text = value.is_null() || values(value).iter().all(Value::is_string);
            ensure!(is_text, "the argument `{name}` in `{place}` must be text");
        }
    }
    Ok(())
}

fn list_to_map(place: &str, list: &[Value]) -> Result<Map<String, Value>> {
    let mut map = Map::new();
    for item in list {
        let mut keys = item.as_object().into_iter().flat_map(Map::keys);
        let well_formed = keys.all(|key| key == "name" || key == "value");
        let Some(name) = item["name"].as_str().filter(|_| well_formed) else {
            bail!("each item of `{place}` takes a `name` and a `value`, not {item}");
        };
        // As in kind, an item without a value deletes the argument.
        let entry = map.entry(name).or_insert(Value::Null);
        let value = &item["value"];
        if entry.is_null() || value.is_null() {
            *entry = value.clone();
        } else if !values(entry).contains(value) {
            *entry = values(entry).iter().chain([value]).cloned().collect();
        }
    }
    Ok(map)
}

pub fn to_list(args: &mut Value) {
    let Value::Object(map) = args else { return };
    let items = map.iter().flat_map(|(name, value)| {
        values(value).iter().map(move |value| json!({ "name": name, "value": value }))
    });
    *args = items.collect();
}

/// Returns each value of a flag.
pub fn values(flag: &Value) -> &[Value] {
    match flag {
        Value::Null => &[],
        Value::Array(values) => values,
        single => std::slice::from_ref(single),
    }
}

/// Returns the items of a flag that takes a comma-separated list.
pub fn items(flag: &Value) -> impl Iterator<Item = &str> {
    let texts = values(flag).iter().filter_map(Value::as_str);
    texts.flat_map(|text| text.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

/// Returns whether a flag of `key=value` pairs sets `key`.
pub fn has_key(flag: &Value, key: &str) -> bool {
    items(flag).any(|pair| pair.split('=').next() == Some(key))
}

/// Drops our value of a flag that a patch appended again. kubeadm sorts repeated flags by value,
/// so ours could otherwise win.
pub fn drop_overridden(defaults: &Value, patched: &mut Value) {
    for place in PLACES {
        let Some(Value::Object(args)) = patched.pointer_mut(place) else { continue };
        for (name, flag) in args {
            let default = defaults.pointer(place).and_then(|args| args.get(name));
            if let Value::Array(values) = flag {
                if values.len() > 1 && values.first() == default {
                    values.remove(0);
                }
                if let [only] = values.as_slice() {
                    *flag = only.clone();
                }
            }
        }
    }
}

//! Checks a document against the fields that kubeadm knows, which it would only log and ignore.

use std::sync::LazyLock;

use semver::Version;
use serde_json::{Map, Value};

use super::kind::Kind;
use crate::base::error::{Result, bail};
use crate::base::yaml;
use crate::config::suggest;

/// The newest Kubernetes minor version of which `fields.yaml` lists every field.
const COMPLETE_UP_TO: u64 = 34;

static FIELDS: LazyLock<Value> = LazyLock::new(|| {
    let mut documents = yaml::documents(include_str!("fields.yaml")).expect("embedded YAML");
    documents.swap_remove(0)
});

/// Removes the fields that this version would ignore, and says why for each. Fails on a value of
/// the wrong type, so that later code can rely on the document's shape.
pub fn prune(kind: Kind, document: &mut Value, version: &Version) -> Result<Vec<String>> {
    let mut walk = Walk { kind, minor: version.minor, notes: Vec::new() };
    if !document.is_object() {
        bail!("{} must stay a map", kind.name());
    }
    walk.value("", document, &FIELDS["kinds"][kind.name()])?;
    Ok(walk.notes)
}

struct Walk {
    kind: Kind,
    minor: u64,
    notes: Vec<String>,
}

impl Walk {
    fn value(&mut self, path: &str, value: &mut Value, schema: &Value) -> Result<()> {
        let expected = match (schema, &mut *value) {
            (_, Value::Null) => return Ok(()),
            (Value::Object(_), Value::Object(map)) => return self.map(path, map, schema),
            (Value::Array(_), Value::Array(items)) => {
                items.retain(|item| !item.is_null());
                return items.iter_mut().try_for_each(|item| self.value(path, item, &schema[0]));
            }
            (Value::Object(_), _) => "a map",
            (Value::Array(_), _) => "a list",
            (_, value) => match schema.as_str() {
                Some("text") if !value.is_string() => "text in quotes",
                Some("number") if !value.is_number() => "a number without quotes",
                Some("bool") if !value.is_boolean() => "true or false without quotes",
                _ => return Ok(()),
            },
        };
        bail!("`{}` takes {expected}, not {value}", dotted(path))
    }

    fn map(&mut self, parent: &str, map: &mut Map<String, Value>, schema: &Value) -> Result<()> {
        let mut ignored = Vec::new();
        for (key, value) in map.iter_mut() {
            let path = format!("{parent}/{key}");
            let added = FIELDS["added"][format!("{}{path}", self.kind.name())].as_u64();
            let field = dotted(&path);
            let kind = self.kind.name();
            match (schema.get(key).or(schema.get("*")), added) {
                (_, Some(minor)) if minor > self.minor => {
                    self.notes.push(format!("`{field}` is ignored before Kubernetes 1.{minor}"));
                    ignored.push(key.clone());
                }
                (Some(schema), _) => self.value(&path, value, schema)?,
                (None, _) => {
                    let advice = advice(&path, key, schema);
                    let outcome = if self.minor > COMPLETE_UP_TO {
                        format!(" as of Kubernetes 1.{COMPLETE_UP_TO}, so kubeadm may ignore it")
                    } else {
                        ignored.push(key.clone());
                        ", so it is ignored".to_owned()
                    };
                    self.notes.push(format!("{kind} has no field `{field}`{outcome}{advice}"));
                }
            }
        }
        map.retain(|key, value| !value.is_null() && !ignored.contains(key));
        Ok(())
    }
}

fn advice(path: &str, key: &str, siblings: &Value) -> String {
    let homes = Kind::ALL.map(Kind::name).into_iter();
    let homes: Vec<_> =
        homes.filter(|kind| FIELDS["kinds"][kind].pointer(path).is_some()).collect();
    let names = siblings.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    if !homes.is_empty() {
        format!("; it belongs in {}", homes.join(" or "))
    } else if let Some(meant) = suggest::closest(key, names) {
        format!("; did you mean `{meant}`?")
    } else if let Some(component) =
        key.strip_suffix("ExtraArgs").filter(|c| siblings.get(c).is_some())
    {
        format!("; write it as `extraArgs` under `{component}`")
    } else {
        "; remove it or check its indentation".to_owned()
    }
}

fn dotted(path: &str) -> String {
    path.trim_start_matches('/').replace('/', ".").escape_debug().to_string()
}

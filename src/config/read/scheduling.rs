//! A node's `taints` and `resources`.

use super::reader::{Field, Reader, Section};
use crate::config::spec::{Effect, Resources, Taint, names};

pub const TAINT: Section =
    Section { place: "in an item of `taints`", fields: &[], extras: &["key", "value", "effect"] };
pub const RESOURCES: Section =
    Section { place: "under `resources`", fields: &[], extras: &["cpu", "memory"] };

const EFFECTS: &[(&str, Effect)] = &[
    ("NoSchedule", Effect::NoSchedule),
    ("PreferNoSchedule", Effect::PreferNoSchedule),
    ("NoExecute", Effect::NoExecute),
];

/// A node does not boot with less than these minimums, which also catch a forgotten unit.
const MIN_MILLICORES: u64 = 100;
const MIN_MEMORY: u64 = 128 << 20;

/// Kubernetes' own suffixes, and their factors.
const UNITS: [(&str, f64); 10] = [
    ("", 1.0),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("Ki", 1024.0),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
];

pub fn read_taints(reader: &mut Reader, field: Option<Field>) -> Vec<Taint> {
    let mut taints: Vec<Taint> = Vec::new();
    for item in reader.list(field) {
        let Some(fields) = reader.section(item, &TAINT) else { continue };
        let [key, effect] =
            ["key", "effect"].map(|name| reader.require(&fields, name, item.line()));
        let value = reader.text(fields.get("value")).unwrap_or_default();
        let (Some(key), Some(effect)) = (reader.text(key), reader.choice(effect, EFFECTS)) else {
            continue;
        };
        reader.check(item.line(), names::check_pair("taint", &key, &value));
        if taints.iter().any(|other| (&other.key, other.effect) == (&key, effect)) {
            reader.fault(item.line(), format!("this node already has the taint {key}:{effect:?}"));
        }
        taints.push(Taint { key, value, effect });
    }
    taints
}

pub fn read_resources(reader: &mut Reader, field: Option<Field>) -> Resources {
    let fields = field.and_then(|field| reader.section(field, &RESOURCES)).unwrap_or_default();
    let mut read = |name, per_unit: f64, least: u64, advice: &str| {
        let text = reader.text(fields.get(name))?;
        let amount = quantity(&text).map(|amount| (amount * per_unit).round());
        let amount = amount
            .filter(|amount| (least as f64..1e15).contains(amount))
            .map(|amount| amount as u64);
        reader.check(
            fields.get(name)?.line(),
            amount.ok_or(format!("`{name}` takes {advice}, not {text:?}")),
        )
    };
    Resources {
        millicores: read("cpu", 1e3, MIN_MILLICORES, "at least 100m, such as 2 or 1500m"),
        memory_bytes: read("memory", 1.0, MIN_MEMORY, "at least 128Mi, such as 2Gi or 1500M"),
    }
}

fn quantity(text: &str) -> Option<f64> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some(number.parse::<f64>().ok()? * UNITS.iter().find(|(name, _)| *name == unit)?.1)
}

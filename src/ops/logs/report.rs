//! The parts of a log bundle that people read first.

use serde_json::Value;

use super::objects::Found;
use crate::plan::available::{items, text, title};

/// The most lines in each section of the summary.
const SHOWN: usize = 20;

fn title_of(kind: &Value, place: &Value) -> String {
    title(text(kind), place["namespace"].as_str(), text(&place["name"]))
}

fn time(event: &Value) -> &str {
    let places =
        ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    places.iter().find_map(|place| event.pointer(place)?.as_str()).unwrap_or_default()
}

/// Returns all Events, the oldest first.
fn in_order(found: &Found) -> Vec<&Value> {
    let lists =
        [&found.deleted, &found.present].into_iter().filter_map(|lists| lists.get("events"));
    let mut all: Vec<_> = lists.flatten().collect();
    all.sort_by_key(|event| time(event));
    all
}

fn line(event: &Value) -> String {
    let object = &event["involvedObject"];
    let times =
        event["count"].as_u64().filter(|count| *count > 1).map(|count| format!(" ({count} times)"));
    let [kind, reason, said] =
        ["type", "reason", "message"].map(|field| text(&event[field]).trim());
    format!(
        "{} {kind} {reason} {}: {said}{}",
        time(event),
        title_of(&object["kind"], object),
        times.unwrap_or_default()
    )
}

pub(super) fn events(found: &Found) -> String {
    crate::render::lines(in_order(found).into_iter().map(line))
}

/// Says what an object's own conditions report as wrong.
fn complaint(object: &Value) -> Option<String> {
    let is_bad = |condition: &&Value| match (text(&condition["type"]), text(&condition["status"])) {
        _ if object["status"]["phase"] == "Succeeded" => false,
        ("Ready" | "Available" | "Established" | "PodScheduled" | "Synced", status) => {
            status != "True"
        }
        ("Failed" | "Degraded" | "Stalled" | "ReplicaFailure", status) => status == "True",
        _ => false,
    };
    let title = title_of(&object["kind"], &object["metadata"]);
    if object["kind"] == "PersistentVolumeClaim" && object["status"]["phase"] != "Bound" {
        return Some(format!("{title}: it is not bound"));
    }
    let condition = items(&object["status"]["conditions"]).iter().find(is_bad)?;
    let why = condition["message"]
        .as_str()
        .or(condition["reason"].as_str())
        .map(|why| format!(": {why}"));
    Some(format!(
        "{title}: {} is {}{}",
        text(&condition["type"]),
        text(&condition["status"]),
        why.unwrap_or_default()
    ))
}

pub(super) fn summary(faults: &[String], problems: &[String], found: &Found) -> String {
    let complaints = |lists: &super::objects::Lists, has_pods: bool| -> Vec<_> {
        let lists = lists.iter().filter(|(resource, _)| has_pods || *resource != "pods");
        lists.flat_map(|(_, objects)| objects).filter_map(complaint).collect()
    };
    let warnings = in_order(found).into_iter().rev().filter(|event| event["type"] == "Warning");
    let sections = [
        ("Faults in place", faults.to_vec()),
        ("Problems", problems.to_vec()),
        ("Objects that are not ready", complaints(&found.present, true)),
        // No pod is ready at its very end.
        ("Deleted objects that were not ready", complaints(&found.deleted, false)),
        ("The latest warnings", warnings.map(line).collect()),
        ("Could not be read", found.gaps.clone()),
    ];
    let section = |(heading, lines): &(&str, Vec<String>)| {
        let shown: String = lines.iter().take(SHOWN).map(|line| format!("- {line}\n")).collect();
        let more = lines
            .len()
            .checked_sub(SHOWN)
            .filter(|more| *more > 0)
            .map(|more| format!("- and {more} more\n"));
        (!lines.is_empty()).then(|| format!("{heading}:\n{shown}{}", more.unwrap_or_default()))
    };
    let all: Vec<_> = sections.iter().filter_map(section).collect();
    if all.is_empty() { "Nothing is unhealthy.\n".to_owned() } else { all.join("\n") }
}

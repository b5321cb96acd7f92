//! Waiting for objects, and saying why one has not come to work.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::base::error::{Report, Result, eyre, message};
use crate::base::{deadline, secrets, wait};
use crate::engine::last_lines;
use crate::kube::{Api, escape};
use crate::plan::available::{self, Kind, text};

const EVENTS_SHOWN: usize = 6;
const PODS_SHOWN: usize = 2;
const LINES_SHOWN: usize = 10;

/// An object that is not yet as it should be.
pub struct NotReady {
    pub title: String,
    pub reason: String,
    /// The object whose events and pods may tell more, or null.
    pub object: Value,
    /// Whether the object has failed for good.
    pub is_final: bool,
}

impl NotReady {
    pub fn new(title: impl ToString, reason: impl Into<String>, object: Value) -> Self {
        Self { title: title.to_string(), reason: reason.into(), object, is_final: false }
    }

    async fn explain(&self, api: &Api, heading: String) -> Report {
        let details = timeout(deadline::secs(20), details(api, &self.object)).await;
        let details = details.unwrap_or_else(|_| Err(eyre!("the API does not answer")));
        let details =
            details.unwrap_or_else(|error| format!("\nNo events or logs: {}", message(&error)));
        eyre!("{heading}{}", secrets::hide(&details))
    }
}

/// The time that some work has.
#[derive(Clone, Copy)]
pub struct Budget {
    pub limit: Duration,
    pub end: Instant,
}

impl Budget {
    pub fn new(limit: Duration) -> Self {
        // Any more would overflow the clock.
        let limit = limit.min(Duration::from_secs(365 * 24 * 3600));
        Self { limit, end: Instant::now() + limit }
    }

    pub fn left(&self) -> Duration {
        self.end.saturating_duration_since(Instant::now())
    }
}

/// Repeats `look` until it reports nothing. A `look` that fails is repeated too.
pub async fn until_all_ready(
    api: &Api,
    budget: Budget,
    report: impl Fn(String),
    mut look: impl AsyncFnMut() -> Result<Vec<NotReady>>,
) -> Result<()> {
    let mut pending = vec![NotReady::new("the API", "it has not answered", Value::Null)];
    let repeat = Box::pin(async {
        loop {
            let began = Instant::now();
            pending = look().await.unwrap_or_else(|error| {
                vec![NotReady::new("the API", message(&error), Value::Null)]
            });
            pending.sort_by_key(|one| !one.is_final);
            let Some(first) = pending.first().filter(|one| !one.is_final) else { return };
            report(format!("{}: {}", first.title, first.reason));
            sleep(wait::pause_after(began.elapsed())).await;
        }
    });
    drop(timeout_at(budget.end, repeat).await);
    let Some((first @ NotReady { title, reason, .. }, others)) = pending.split_first() else {
        return Ok(());
    };
    let mut heading = match first.is_final {
        true => format!("{title}: {reason}"),
        false => format!("gave up on {title} after {:?}: {reason}", budget.limit),
    };
    if !others.is_empty() {
        let titles: Vec<_> = others.iter().map(|one| one.title.as_str()).collect();
        heading.push_str(&format!("\nAlso waiting for {}", titles.join(", ")));
    }
    Err(first.explain(api, heading).await)
}

/// Returns the events of an object and of its pods, and their last log lines.
pub async fn details(api: &Api, object: &Value) -> Result<String> {
    if object.is_null() {
        return Ok(String::new());
    }
    let mut details = events(api, object, "Its events").await?;
    let Some(namespace) = object["metadata"]["namespace"].as_str() else { return Ok(details) };
    // Whatever keeps a Deployment from making pods is reported on its ReplicaSet.
    if let Some(failure) = available::condition(object, "ReplicaFailure") {
        details.push_str(&format!("\nIt cannot make pods: {}", text(&failure["message"])));
    }
    let pods = api.fetch_all(&Kind::Pod.path(Some(namespace))).await?;
    let mut pods = available::pods_of(object, &pods);
    pods.sort_by_key(|pod| available::lack(Kind::Pod, pod).is_none());
    for pod in pods.into_iter().take(PODS_SHOWN) {
        let name = text(&pod["metadata"]["name"]);
        if pod["metadata"]["uid"] != object["metadata"]["uid"] {
            details.push_str(&events(api, pod, &format!("Events of its pod {name}")).await?);
        }
        details.push_str(&logs(api, pod).await);
    }
    Ok(details)
}

pub(super) async fn logs(api: &Api, pod: &Value) -> String {
    let name = text(&pod["metadata"]["name"]);
    let pods = Kind::Pod.path(pod["metadata"]["namespace"].as_str());
    let mut logs = String::new();
    for container in available::container_statuses(pod) {
        let container = text(&container["name"]);
        let path = format!("{pods}/{name}/log?container={container}&tailLines={LINES_SHOWN}");
        // One that has never started has no log.
        if let Ok(log) = api.fetch_text(&path).await {
            let heading = format!("Last lines of {container} in {name}");
            logs.push_str(&section(&heading, last_lines(&log).lines()));
        }
    }
    logs
}

pub(super) async fn events(api: &Api, object: &Value, heading: &str) -> Result<String> {
    let uid = escape(text(&object["metadata"]["uid"]));
    let mut events =
        api.fetch_all(&format!("/api/v1/events?fieldSelector=involvedObject.uid%3D{uid}")).await?;
    events.sort_by_key(|event| {
        event["lastTimestamp"].as_str().unwrap_or(text(&event["eventTime"])).to_owned()
    });
    let line = |event: &Value| {
        format!("{}: {}", text(&event["reason"]), last_lines(text(&event["message"])))
    };
    Ok(section(heading, events[events.len().saturating_sub(EVENTS_SHOWN)..].iter().map(line)))
}

fn section(heading: &str, lines: impl Iterator<Item = impl std::fmt::Display>) -> String {
    let lines: String = lines.map(|line| format!("\n  {line}")).collect();
    if lines.is_empty() { lines } else { format!("\n{heading}:{lines}") }
}

//! Keeping the events and logs of Jobs' pods that fail. A Job that gives up may delete its pod, and helm may
//! delete a hook, before anyone asks.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::convert::Infallible;
use std::time::Duration;

use serde_json::Value;

use super::diagnosis::{events, logs};
use crate::base::error::{Result, eyre, message};
use crate::base::secrets;
use crate::kube::Api;
use crate::plan::available::{container_statuses, text};

const PAUSE: Duration = Duration::from_millis(250);

/// What is known of each failed pod, by its Job's name and its own.
type Kept = BTreeMap<(String, String), String>;

/// Does the work. If its error names a Job, that gets what is known of the Job's failed pod.
pub async fn explained<T>(api: &Api, work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut kept = Kept::new();
    let outcome = tokio::select! {
        outcome = work => outcome,
        never = keep(api, &mut kept) => match never {},
    };
    outcome.map_err(|error| {
        let said = message(&error);
        match addition(&said, &kept) {
            Some(details) => eyre!("{said}{}", secrets::hide(details)),
            None => error,
        }
    })
}

fn addition<'a>(said: &str, kept: &'a Kept) -> Option<&'a String> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
    let names = |name: &str| said.split(|c| !is_in_name(c)).any(|word| word == name);
    let mut own = kept.iter().filter(|((job, _), _)| names(job));
    let is_shown = own.clone().any(|((_, pod), _)| said.contains(&format!(" in {pod}:")));
    own.next_back().filter(|_| !is_shown).map(|(_, details)| details)
}

fn has_failed(pod: &Value) -> bool {
    let mut states = container_statuses(pod).flat_map(|one| [&one["state"], &one["lastState"]]);
    pod["status"]["phase"] != "Succeeded"
        && states
            .any(|state| state["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0))
}

async fn keep(api: &Api, kept: &mut Kept) -> Infallible {
    loop {
        // The work reports an API that is down.
        let pods = api.fetch_all("/api/v1/pods?labelSelector=job-name").await.unwrap_or_default();
        for pod in pods.iter().filter(|pod| has_failed(pod)) {
            let metadata = &pod["metadata"];
            let name = text(&metadata["name"]);
            let key = (text(&metadata["labels"]["job-name"]).to_owned(), name.to_owned());
            if let Entry::Vacant(entry) = kept.entry(key) {
                let heading = format!("Events of its pod {name}");
                let (events, logs) = tokio::join!(events(api, pod, &heading), logs(api, pod));
                entry.insert(events.unwrap_or_default() + &logs);
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_is_named_without_its_logs_gets_them() {
        let kept = Kept::from([(("db".into(), "db-x".into()), "logs".into())]);
        for (said, gets) in [
            ("job db failed: BackoffLimitExceeded", true),
            ("Job shop/db: it has failed", true),
            ("job db-old failed", false),
            ("Job shop/db: it has failed\nLast lines of main in db-x:", false),
        ] {
            assert_eq!(addition(said, &kept).is_some(), gets, "{said}");
        }
    }
}

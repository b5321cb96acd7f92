//! What others do to containers.

use std::collections::{HashMap, HashSet};
use std::future::ready;
use std::hash::BuildHasher;

use bollard::models::EventMessage;
use bollard::query_parameters::EventsOptions;
use futures::{Stream, TryStreamExt};
use jiff::Timestamp;

use super::request::{call, found, to_report};
use super::{Container, Engine};
use crate::base::error::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Happening {
    /// Another program has started a process in a container.
    Exec,
    /// A container was started, was told to end, has ended or was removed.
    Change,
}

/// Fingerprints of events. After rotating its log, Podman may send the half that it kept again.
/// Times alone cannot tell, as events come out of order and clocks are set back.
#[derive(Default)]
struct Seen(HashSet<u64>);

impl Seen {
    fn is_new(&mut self, event: &EventMessage) -> bool {
        let container = event.actor.as_ref().map(|actor| &actor.id);
        let fingerprint = |time| self.0.hasher().hash_one((time, &event.action, container));
        event.time_nano.map(fingerprint).is_none_or(|fingerprint| self.0.insert(fingerprint))
    }
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only the agent listens"))]
impl Engine {
    /// Follows the containers whose label has this value, from now on.
    pub fn happenings(
        &self,
        label: &str,
        value: &str,
    ) -> impl Stream<Item = Result<Happening>> + use<> {
        let filters = [("type", "container".to_owned()), ("label", format!("{label}={value}"))];
        let filters = HashMap::from(filters.map(|(key, value)| (key.to_owned(), vec![value])));
        // The request goes out only when the stream is first read.
        let since = Some(Timestamp::now().as_second().to_string());
        let options = EventsOptions { since, until: None, filters: Some(filters) };
        let engine = self.clone();
        let mut seen = Seen::default();
        let events = self.docker.events(Some(options)).map_err(to_report);
        events.try_filter(move |event| ready(seen.is_new(event))).try_filter_map(move |event| {
            let engine = engine.clone();
            async move { Ok(engine.classify(event).await) }
        })
    }

    async fn classify(&self, event: EventMessage) -> Option<Happening> {
        let attributes = event.actor.and_then(|actor| actor.attributes).unwrap_or_default();
        let exec = attributes.get("execID").map_or("", String::as_str);
        let mut own = self.shared.execs.lock().await;
        match event.action?.split(':').next()? {
            "exec_start" => (!own.contains(exec)).then_some(Happening::Exec),
            "exec_die" => {
                own.remove(exec);
                None
            }
            // Podman says which process is meant only at its end.
            "exec_died" => (!own.remove(exec) && !exec.is_empty()).then_some(Happening::Exec),
            "start" | "kill" | "die" | "died" | "destroy" | "remove" => Some(Happening::Change),
            _ => None,
        }
    }

    /// Returns whether a process that another program has started runs in the container.
    pub async fn has_other_execs(&self, container: &Container) -> Result<bool> {
        for id in &container.execs {
            if !self.shared.execs.lock().await.contains(id) {
                let exec = found(call("inspect a process", self.docker.inspect_exec(id)).await)?;
                if exec.is_some_and(|exec| exec.running == Some(true)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_repeated_event_is_dropped() {
        let mut seen = Seen::default();
        let events = [
            (Some(20), "start", true),
            (Some(10), "start", true),
            (Some(20), "die", true),
            (Some(20), "start", false),
            (None, "start", true),
            (None, "start", true),
        ];
        for (time_nano, action, is_new) in events {
            let action = Some(action.to_owned());
            let event = EventMessage { time_nano, action, ..Default::default() };
            assert_eq!(seen.is_new(&event), is_new, "{event:?}");
        }
    }
}

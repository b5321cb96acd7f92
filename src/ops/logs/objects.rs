//! Reading every object of a cluster, and those that a test's clean-up has deleted.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use serde_json::Value;

use crate::base::deadline;
use crate::base::error::{Result, message};
use crate::etcd::Entry;
use crate::kube::{Api, ResourceType, escape};
use crate::ops::status;
use crate::plan::reset::Key;
use crate::reset;
use crate::state::Cluster;

/// Each deleted object costs a request, so only the latest are read.
const MOST_DELETED: usize = 1000;
const REQUESTS_AT_ONCE: usize = 16;

/// Objects, by their resource's plural name and group.
pub(super) type Lists = BTreeMap<String, Vec<Value>>;

#[derive(Default)]
pub(super) struct Found {
    pub present: Lists,
    pub deleted: Lists,
    /// What could not be read, and why.
    pub gaps: Vec<String>,
}

pub(super) async fn read(cluster: &Cluster) -> Found {
    let mut found = Found::default();
    if let Err(error) = found.fill(cluster).await {
        found.gaps.push(format!("the objects: {}", message(&error)));
    }
    found.present.values_mut().chain(found.deleted.values_mut()).flatten().for_each(redact);
    found
}

impl Found {
    async fn fill(&mut self, cluster: &Cluster) -> Result<()> {
        let api =
            &deadline::within(deadline::secs(5), "an API server", status::any_api(cluster)).await?;
        let (types, failure) = api.all_types().await?;
        self.gaps.extend(failure.map(|error| format!("some types: {}", message(&error))));
        let mut listed = BTreeMap::new();
        // The preferred version comes first, and the core group has the same Events.
        for own in types
            .into_iter()
            .filter(|own| own.can_be_listed() && own.title() != "events.events.k8s.io")
        {
            listed.entry(own.title()).or_insert(own);
        }
        listed.remove("componentstatuses");
        let list = async |(title, own): (&String, &ResourceType)| {
            (title.clone(), api.list_whole(own, "").await)
        };
        let lists = stream::iter(&listed).map(list).buffered(REQUESTS_AT_ONCE).collect::<Vec<_>>();
        let deleted = deadline::within(deadline::secs(10), "etcd", reset::deleted_objects(cluster));
        let (lists, deleted) = tokio::join!(lists, deleted);
        for (title, objects) in lists {
            match objects {
                Ok(objects) => {
                    self.present.extend((!objects.is_empty()).then_some((title, objects)))
                }
                Err(error) => self.gaps.push(format!("{title}: {}", message(&error))),
            }
        }
        let deleted = deleted.unwrap_or_else(|error| {
            self.gaps.push(format!("the deleted objects: {}", message(&error)));
            Vec::new()
        });
        let latest = &deleted[deleted.len().saturating_sub(MOST_DELETED)..];
        let states = stream::iter(latest)
            .map(|entry| last_state(api, &listed, entry))
            .buffered(REQUESTS_AT_ONCE);
        for (title, object) in states.collect::<Vec<_>>().await.into_iter().flatten() {
            self.deleted.entry(title).or_default().push(object);
        }
        Ok(())
    }
}

/// Only an API server can decode a built-in object, and only etcd still has one whose CRD has gone.
async fn last_state(
    api: &Api,
    types: &BTreeMap<String, ResourceType>,
    entry: &Entry,
) -> Option<(String, Value)> {
    let key = Key::parse(&entry.key);
    if let Ok(object) = serde_json::from_slice(&entry.value) {
        return Some((format!("{}.{}", key.resource, key.group), object));
    }
    let is_own = |title: &&String| match title.split_once('.').unwrap_or((title, "")) {
        (plural, group) if key.group.is_empty() => {
            plural == key.resource && (!group.contains('.') || group.ends_with(".k8s.io"))
        }
        both => both == (key.resource, key.group),
    };
    let title = types.keys().find(is_own)?;
    let mut fields = format!("metadata.name={}", key.name());
    if !key.namespace().is_empty() {
        fields += &format!(",metadata.namespace={}", key.namespace());
    }
    let query = format!(
        "?resourceVersion={}&resourceVersionMatch=Exact&fieldSelector={}",
        entry.revision,
        escape(&fields)
    );
    Some((title.clone(), api.list_whole(&types[title], &query).await.ok()?.pop()?))
}

/// Leaves out a Secret's data, also where a client has noted it in an annotation.
fn redact(object: &mut Value) {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.shift_remove("managedFields");
    }
    if object["kind"] != "Secret" {
        return;
    }
    for place in ["/data", "/metadata/annotations"] {
        let values = object
            .pointer_mut(place)
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(|map| map.values_mut());
        values.for_each(|value| *value = "(left out)".into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_keeps_only_the_names_of_its_data() {
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": r#"{"stringData":{"key":"hunter2"}}"#});
        let mut secret = json!({"kind": "Secret", "metadata": {"annotations": annotations}, "data": {"key": "aHVudGVyMg=="}});
        redact(&mut secret);
        assert_eq!(secret["data"], json!({"key": "(left out)"}));
        assert!(!secret.to_string().contains("hunter2"));
    }
}

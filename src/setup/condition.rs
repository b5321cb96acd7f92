//! A `wait` step.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::base::error::Result;
use crate::config::setup::{Condition, NamedObject, Wait};
use crate::health::diagnosis::{Budget, NotReady, until_all_ready};
use crate::kube::{Api, ResourceType};
use crate::plan::{available, setup};

/// Waits for a condition, and for missing objects and types too, as an operator may make them.
pub(super) async fn await_all(
    api: &Api,
    wait: &Wait,
    budget: Budget,
    report: impl Fn(String),
) -> Result<()> {
    let Wait { objects, namespace, until } = wait;
    let mut types = BTreeMap::<&str, ResourceType>::new();
    let look = async || {
        let mut lacks = Vec::new();
        for NamedObject { resource, name } in objects {
            if !types.contains_key(resource.as_str()) {
                types.extend(
                    api.type_called(resource).await?.map(|found| (resource.as_str(), found)),
                );
            }
            let Some(found) = types.get(resource.as_str()) else {
                let reason = format!("the cluster has no type of object called {resource}");
                lacks.push(NotReady::new(format!("{resource}/{name}"), reason, Value::Null));
                continue;
            };
            let object = api.fetch(&found.path(namespace, name)).await?;
            let Some(reason) = setup::unmet(until, object.as_ref()) else { continue };
            let object = object.unwrap_or_default();
            let title =
                available::title(found.kind(), found.is_namespaced().then_some(namespace), name);
            lacks.push(match available::failure(&object).filter(|_| *until != Condition::Gone) {
                Some(failure) => {
                    NotReady { is_final: true, ..NotReady::new(title, failure, object) }
                }
                None => NotReady::new(title, reason, object),
            });
        }
        Ok(lacks)
    };
    until_all_ready(api, budget, report, look).await
}

//! Creating and deleting the objects of a manifest.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use kube::ResourceExt;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, PostParams};
use kube::core::Status;
use serde_json::Value;

use super::Api;
use super::transport::REQUEST_SECS;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, eyre};

/// Asking the server would cost a round of discovery, and a namespace in the manifest proves nothing.
const CLUSTER_SCOPED: [&str; 10] = [
    "APIService",
    "ClusterRole",
    "ClusterRoleBinding",
    "CSIDriver",
    "CustomResourceDefinition",
    "IngressClass",
    "Namespace",
    "PersistentVolume",
    "PriorityClass",
    "StorageClass",
];

impl Api {
    /// Creates the objects that do not exist yet.
    pub async fn create_missing(&self, objects: &[Value]) -> Result<()> {
        // A workload made before its account or its rights would fail once and back off.
        let stage = |object: &Value| match object["kind"].as_str() {
            Some("Namespace" | "CustomResourceDefinition") => 0,
            Some("DaemonSet" | "Deployment" | "StatefulSet" | "Job" | "Pod") => 2,
            _ => 1,
        };
        for current in 0..=2 {
            let due = objects.iter().filter(|object| stage(object) == current);
            try_join_all(due.map(|object| self.create(object))).await?;
        }
        Ok(())
    }

    async fn create(&self, object: &Value) -> Result<()> {
        let (api, object, what) = self.locate(object)?;
        let params = PostParams::default();
        match persist(|| api.create(&params, &object)).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            // A Service that exists is refused for its address before its name is looked at.
            Err(kube::Error::Api(status))
                if status.code == 422 && api.get(&object.name_any()).await.is_ok() =>
            {
                Ok(())
            }
            result => result.map(drop).wrap_err_with(|| format!("cannot create the {what}")),
        }
    }

    /// Puts the object in the place of its namesake. One that the user has deleted stays so.
    pub async fn replace(&self, object: &Value) -> Result<()> {
        let (api, object, what) = self.locate(object)?;
        let (name, params) = (object.name_any(), PostParams::default());
        let replaced = persist(async || unless_gone(api.replace(&name, &params, &object).await));
        replaced.await.wrap_err_with(|| format!("cannot replace the {what}"))
    }

    /// The labels of the object's namesake in the cluster. None if there is no such object.
    pub async fn labels_of(&self, object: &Value) -> Result<Option<BTreeMap<String, String>>> {
        let (api, object, what) = self.locate(object)?;
        let name = object.name_any();
        let found = persist(|| api.get_opt(&name))
            .await
            .wrap_err_with(|| format!("cannot read the {what}"))?;
        Ok(found.map(|found| found.labels().clone()))
    }

    /// Deletes the object's namesake, if there is one.
    pub async fn delete(&self, object: &Value) -> Result<()> {
        let (api, object, what) = self.locate(object)?;
        let (name, params) = (object.name_any(), DeleteParams::background());
        let deleted = persist(async || unless_gone(api.delete(&name, &params).await));
        deleted.await.wrap_err_with(|| format!("cannot delete the {what}"))
    }

    /// Also gives the object's kind and name, for messages.
    fn locate(&self, object: &Value) -> Result<(kube::Api<DynamicObject>, DynamicObject, String)> {
        let object: DynamicObject = serde_json::from_value(object.clone())?;
        let types = object.types.as_ref().ok_or_else(|| eyre!("an add-on object has no kind"))?;
        let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(types)?);
        let client = self.client.clone();
        let api = if CLUSTER_SCOPED.contains(&types.kind.as_str()) {
            kube::Api::all_with(client, &resource)
        } else {
            let namespace = object.metadata.namespace.as_deref().unwrap_or("default");
            kube::Api::namespaced_with(client, namespace, &resource)
        };
        let what = format!("{} {}", types.kind, object.name_any());
        Ok((api, object, what))
    }
}

pub(super) fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => other.map(drop),
    }
}

fn is_final(refusal: &Status) -> bool {
    // A new server says so of every address, until it has seen its own ServiceCIDR.
    let lacks_range = refusal.message.contains("does not match the current range");
    refusal.code < 500 && !matches!(refusal.code, 404 | 429) && !lacks_range
}

/// Repeats a request that a server still starting, or an etcd election, may have spoilt.
pub(super) async fn persist<T, F>(request: impl Fn() -> F) -> kube::Result<T>
where
    F: Future<Output = kube::Result<T>>,
{
    let began = Instant::now();
    for pause in [50, 100, 200, 400, 800, 1600, 3200] {
        match request().await {
            Err(kube::Error::Api(status)) if is_final(&status) => {
                return Err(kube::Error::Api(status));
            }
            Err(_) if began.elapsed() < deadline::secs(REQUEST_SECS) => {
                tokio::time::sleep(Duration::from_millis(pause)).await;
            }
            done => return done,
        }
    }
    request().await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn of_invalid_objects_only_a_service_ahead_of_its_range_is_sent_again() {
        for (message, passes) in [
            (
                "failed to allocate IP 10.96.0.10: the provided network does not match the current range",
                true,
            ),
            ("spec.ports: Required value", false),
        ] {
            let is_first = Cell::new(true);
            let refusal =
                || kube::Error::Api(Status::failure(message, "Invalid").with_code(422).into());
            let sent =
                persist(async || if is_first.replace(false) { Err(refusal()) } else { Ok(()) })
                    .await;
            assert_eq!(sent.is_ok(), passes, "{message}");
        }
    }
}

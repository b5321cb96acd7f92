//! Objects of any type, as the server's discovery describes them.

use futures::future::join_all;
use http::{Request, StatusCode};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::core::Status;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::Api;
use super::objects::unless_gone;
use crate::base::error::{Report, Result, WrapErr, eyre};

#[derive(Clone, Debug)]
pub struct ResourceType {
    group_version: String,
    resource: APIResource,
}

/// For one part of a path or one value of a query.
pub fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, &const { NON_ALPHANUMERIC.remove(b'-').remove(b'.') })
}

fn root(group_version: &str) -> String {
    match group_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(group_version)),
    }
}

impl ResourceType {
    pub fn kind(&self) -> &str {
        &self.resource.kind
    }

    pub fn is_namespaced(&self) -> bool {
        self.resource.namespaced
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        let scope = self.is_namespaced().then(|| format!("/namespaces/{}", escape(namespace)));
        let (root, scope) = (root(&self.group_version), scope.unwrap_or_default());
        format!("{root}{scope}/{}/{}", self.resource.name, escape(name))
    }

    /// As in `deploy`, `deployment`, `deployments.apps` or `deployment.v1.apps`.
    fn is_called(&self, name: &str) -> bool {
        let APIResource { name: plural, kind, short_names, .. } = &self.resource;
        let (name, qualifier) = name.split_once('.').unwrap_or((name, ""));
        let (group, version) = self.group_version.split_once('/').unwrap_or_default();
        ["", group, &format!("{version}.{group}")].contains(&qualifier)
            && [plural, kind]
                .into_iter()
                .chain(short_names.iter().flatten())
                .any(|own| own.eq_ignore_ascii_case(name))
    }
}

impl Api {
    /// None if there is nothing at this path. It is never older than a write that has returned.
    pub async fn fetch(&self, path: &str) -> Result<Option<Value>> {
        match self.client.request(Request::get(path).body(Vec::new())?).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            found => found.map(Some).wrap_err_with(|| format!("cannot read {path}")),
        }
    }

    /// The items of a list.
    pub async fn fetch_all(&self, path: &str) -> Result<Vec<Value>> {
        let mut list = self.fetch(path).await?.ok_or_else(|| eyre!("the API has no {path}"))?;
        Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    pub async fn fetch_text(&self, path: &str) -> Result<String> {
        Ok(self.client.request_text(Request::get(path).body(Vec::new())?).await?)
    }

    /// Server-side apply, which takes over any field that another manager has.
    pub async fn apply(&self, path: &str, object: &Value) -> Result<()> {
        self.apply_with(path, object, "").await.map(drop)
    }

    /// The same, and returns the object's UID if it is new.
    pub async fn apply_or_create(&self, path: &str, object: &Value) -> Result<Option<String>> {
        let (status, stored) = self.apply_with(path, object, "").await?;
        let uid = stored["metadata"]["uid"].as_str().map(String::from);
        Ok(uid.filter(|_| status == StatusCode::CREATED))
    }

    /// What `apply` would store.
    pub async fn try_apply(&self, path: &str, object: &Value) -> Result<Value> {
        Ok(self.apply_with(path, object, "&dryRun=All").await?.1)
    }

    async fn apply_with(
        &self,
        path: &str,
        object: &Value,
        more: &str,
    ) -> Result<(StatusCode, Value)> {
        let query = format!("fieldManager=kindrs&force=true&fieldValidation=Strict{more}");
        let request = Request::patch(format!("{path}?{query}"));
        let request = request.header("content-type", "application/apply-patch+yaml");
        let response = self.client.send(request.body(serde_json::to_vec(object)?.into())?).await?;
        let status = response.status();
        let body = response.into_body().collect_bytes().await?;
        if status.is_success() {
            return Ok((status, serde_json::from_slice(&body)?));
        }
        let plain =
            || Status::failure(&String::from_utf8_lossy(&body), "").with_code(status.as_u16());
        let refusal = serde_json::from_slice(&body).unwrap_or_else(|_| plain());
        Err(kube::Error::Api(Box::new(refusal)).into())
    }

    /// Deletes the object with this UID, and then what it owns. One that has gone is no error.
    pub async fn delete_at(&self, path: &str, uid: &str) -> Result<()> {
        let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"});
        let request = Request::delete(path).header("content-type", "application/json");
        let deleted = self.client.request_text(request.body(serde_json::to_vec(&options)?)?).await;
        unless_gone(deleted).wrap_err_with(|| format!("cannot delete {path}"))
    }

    /// A JSON merge patch. An object that has gone is no error.
    pub async fn merge(&self, path: &str, patch: &Value) -> Result<()> {
        let request = Request::patch(path).header("content-type", "application/merge-patch+json");
        let patched = self.client.request_text(request.body(serde_json::to_vec(patch)?)?).await;
        unless_gone(patched).wrap_err_with(|| format!("cannot change {path}"))
    }

    /// Empty if the server does not have this group in this version.
    pub async fn types_in(&self, group_version: &str) -> Result<Vec<ResourceType>> {
        let Some(list) = self.fetch(&root(group_version)).await? else { return Ok(Vec::new()) };
        let resources = serde_json::from_value::<APIResourceList>(list)?.resources.into_iter();
        let whole = resources.filter(|resource| !resource.name.contains('/'));
        Ok(whole
            .map(|resource| ResourceType { group_version: group_version.into(), resource })
            .collect())
    }

    /// The type that kubectl would mean by this name. Fails if a group that may have it does not answer.
    pub async fn type_called(&self, name: &str) -> Result<Option<ResourceType>> {
        let groups = self.client.list_api_groups().await?.groups.into_iter();
        let versions =
            groups.flat_map(|group| group.preferred_version.into_iter().chain(group.versions));
        let mut all = vec!["v1".to_owned()];
        for version in versions {
            if !all.contains(&version.group_version) {
                all.push(version.group_version);
            }
        }
        let mut failure = None;
        for types in join_all(all.iter().map(|version| self.types_in(version))).await {
            match types.map(|types| types.into_iter().find(|one| one.is_called(name))) {
                Ok(None) => {}
                Err(error) => failure = Some(error),
                found => return found,
            }
        }
        failure.map_or(Ok(None), Err)
    }
}

/// Whether the same request may succeed in a moment: a webhook that is starting, a type that is not
/// served yet, a new namespace that lacks its default account.
pub fn is_transient(error: &Report) -> bool {
    error.chain().find_map(|cause| cause.downcast_ref::<kube::Error>()).is_some_and(|error| {
        match error {
            kube::Error::Api(status) => {
                // Server-side apply also reports an unknown field or a wrong type as an internal error.
                let is_malformed = status.message.contains("typed patch object");
                (status.code >= 500 && !is_malformed)
                    || matches!(status.code, 409 | 429)
                    || status.message.contains("serviceaccount \"default\" not found")
                    || status.message.contains("could not find the requested resource")
            }
            _ => true,
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn a_type_has_kubectls_names_and_an_objects_name_stays_in_its_place() {
        let resource = json!({"name": "deployments", "kind": "Deployment", "namespaced": true, "shortNames": ["deploy"]});
        let own = ResourceType {
            group_version: "apps/v1".into(),
            resource: from_value(resource).unwrap(),
        };
        for name in ["deploy", "deployment", "deployments.apps", "deployment.v1.apps"] {
            assert!(own.is_called(name), "{name}");
        }
        for name in ["dep", "deployment.batch", "deployment.v2.apps"] {
            assert!(!own.is_called(name), "{name}");
        }
        assert_eq!(own.path("a", "b/c?d"), "/apis/apps/v1/namespaces/a/deployments/b%2Fc%3Fd");
    }
}

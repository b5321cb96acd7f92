//! Finding an object's place in the API, as the server's discovery describes it.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use serde_json::Value;
use tokio::time::Instant;

use super::api::Api;
use super::paths::escape;
use super::retry::retry_for;
use crate::base::deadline;
use crate::base::error::{Hint, Report, Result, eyre};

#[derive(Clone, Debug)]
pub struct ResourceType {
    group_version: String,
    resource: APIResource,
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

    /// Returns the plural name, and the group unless that is the core one.
    pub fn title(&self) -> String {
        let group = self.group_version.split_once('/').map(|(group, _)| format!(".{group}"));
        format!("{}{}", self.resource.name, group.unwrap_or_default())
    }

    pub fn can_be_listed(&self) -> bool {
        self.resource.verbs.iter().any(|verb| verb == "list")
    }

    pub fn is_namespaced(&self) -> bool {
        self.resource.namespaced
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), escape(name))
    }

    pub(super) fn collection(&self, namespace: &str) -> String {
        let scope = self.is_namespaced().then(|| format!("/namespaces/{}", escape(namespace)));
        format!("{}{}/{}", root(&self.group_version), scope.unwrap_or_default(), self.resource.name)
    }

    /// Matches kubectl's names for the type, as in `deploy`, `deployment`, `deployments.apps` or
    /// `deployment.v1.apps`.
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
    /// Returns the type of a manifest's object. Discovery lags behind a new CRD, so this waits a moment.
    pub async fn type_of(&self, object: &Value) -> Result<ResourceType> {
        let version = object["apiVersion"].as_str().unwrap_or_default();
        let kind = object["kind"].as_str().unwrap_or_default();
        let group = self.resources.lock().await.entry(version.to_owned()).or_default().clone();
        // Concurrent callers share one request.
        let mut known = group.lock().await;
        let end = Instant::now() + deadline::secs(5);
        let mut pause = Duration::ZERO;
        loop {
            if let Some(resource) = known.iter().find(|resource| resource.kind == kind) {
                return Ok(ResourceType {
                    group_version: version.into(),
                    resource: resource.clone(),
                });
            }
            if Instant::now() > end {
                return Err(eyre!("the cluster has no {kind} in {version}").hint(
                    "check the spelling, or install its CRD in this step or an earlier one",
                ));
            }
            tokio::time::sleep(std::mem::replace(&mut pause, Duration::from_millis(200))).await;
            let types =
                retry_for(deadline::secs(30), async || self.types_in(version).await).await?;
            *known = types.into_iter().map(|one| one.resource).collect();
        }
    }

    /// Returns no types if the server does not have this group in this version.
    async fn types_in(&self, group_version: &str) -> Result<Vec<ResourceType>> {
        let Some(list) = self.fetch(&root(group_version)).await? else { return Ok(Vec::new()) };
        let resources = serde_json::from_value::<APIResourceList>(list)?.resources.into_iter();
        let whole = resources.filter(|resource| !resource.name.contains('/'));
        Ok(whole
            .map(|resource| ResourceType { group_version: group_version.into(), resource })
            .collect())
    }

    /// Returns each resource outside the core group as `plural.group`, from the one document that clients read.
    pub async fn discovered(&self) -> Result<BTreeSet<String>> {
        let form = |version| {
            format!("application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList")
        };
        let request =
            http::Request::get("/apis").header("accept", ["v2", "v2beta1"].map(form).join(","));
        let document: Value = self.client.request(request.body(Vec::new())?).await?;
        let mut all = BTreeSet::new();
        for group in document["items"].as_array().into_iter().flatten() {
            let name = group["metadata"]["name"].as_str().unwrap_or_default();
            let versions = group["versions"].as_array().into_iter().flatten();
            let resources =
                versions.filter_map(|version| version["resources"].as_array()).flatten();
            all.extend(
                resources.filter_map(|one| Some(format!("{}.{name}", one["resource"].as_str()?))),
            );
        }
        Ok(all)
    }

    /// Returns the type that kubectl would mean by this name. Fails if a group that may have it
    /// does not answer.
    pub async fn type_called(&self, name: &str) -> Result<Option<ResourceType>> {
        let (types, failure) = self.all_types().await?;
        match types.into_iter().find(|one| one.is_called(name)) {
            None => failure.map_or(Ok(None), Err),
            found => Ok(found),
        }
    }

    /// Returns a type's objects in all namespaces, each with its kind. A `query` begins with `?`.
    pub async fn list_whole(&self, own: &ResourceType, query: &str) -> Result<Vec<Value>> {
        let whole = |item: Value| {
            let mut object = serde_json::Map::new();
            object.insert("apiVersion".into(), own.group_version.as_str().into());
            object.insert("kind".into(), own.kind().into());
            if let Value::Object(fields) = item {
                object.extend(fields);
            }
            Value::Object(object)
        };
        let path = format!("{}/{}{query}", root(&own.group_version), own.resource.name);
        Ok(self.fetch_all(&path).await?.into_iter().map(whole).collect())
    }

    /// Returns the types in all versions, the preferred ones first, and the failure of a group that does not answer.
    pub async fn all_types(&self) -> Result<(Vec<ResourceType>, Option<Report>)> {
        let groups = self.client.list_api_groups().await?.groups.into_iter();
        let versions =
            groups.flat_map(|group| group.preferred_version.into_iter().chain(group.versions));
        let mut all = vec!["v1".to_owned()];
        for version in versions {
            if !all.contains(&version.group_version) {
                all.push(version.group_version);
            }
        }
        let mut found = (Vec::new(), None);
        for types in join_all(all.iter().map(|version| self.types_in(version))).await {
            match types {
                Ok(types) => found.0.extend(types),
                Err(error) => found.1 = Some(error),
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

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

//! Creating, replacing and deleting the objects of a manifest.

use futures::future::try_join_all;
use http::{Method, Request};
use serde_json::{Value, json};

use super::api::{Api, unless_gone};
use super::paths::escape;
use super::retry::retry;
use crate::base::error::{Result, WrapErr};

/// An object's place in the API.
struct Place {
    collection: String,
    path: String,
    /// The object's kind and name, for messages.
    title: String,
}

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
        let Place { collection, path, title } = self.locate(object).await?;
        match self.send(Method::POST, &collection, object).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            // A Service that exists is refused for its address before its name is looked at.
            Err(kube::Error::Api(status))
                if status.code == 422 && matches!(self.fetch(&path).await, Ok(Some(_))) =>
            {
                Ok(())
            }
            result => result.wrap_err_with(|| format!("cannot create the {title}")),
        }
    }

    /// Replaces the object of the same kind and name, unless the user has deleted it.
    pub async fn replace(&self, object: &Value) -> Result<()> {
        let Place { path, title, .. } = self.locate(object).await?;
        unless_gone(self.send(Method::PUT, &path, object).await)
            .wrap_err_with(|| format!("cannot replace the {title}"))
    }

    /// Returns the cluster's object of the same kind and name, if it has one.
    pub async fn namesake(&self, object: &Value) -> Result<Option<Value>> {
        let Place { path, .. } = self.locate(object).await?;
        retry(async || self.fetch(&path).await).await
    }

    /// Deletes the object of the same kind and name, if there is one.
    pub async fn delete(&self, object: &Value) -> Result<()> {
        let Place { path, title, .. } = self.locate(object).await?;
        let options = json!({"propagationPolicy": "Background"});
        unless_gone(self.send(Method::DELETE, &path, &options).await)
            .wrap_err_with(|| format!("cannot delete the {title}"))
    }

    async fn locate(&self, object: &Value) -> Result<Place> {
        let text = |at| object.pointer(at).and_then(Value::as_str);
        let name = text("/metadata/name").unwrap_or_default();
        let collection = self
            .type_of(object)
            .await?
            .collection(text("/metadata/namespace").unwrap_or("default"));
        let path = format!("{collection}/{}", escape(name));
        let title = format!("{} {name}", text("/kind").unwrap_or_default());
        Ok(Place { collection, path, title })
    }

    async fn send(&self, method: Method, path: &str, body: &Value) -> kube::Result<()> {
        let request = async || {
            let request = Request::builder().method(&method).uri(path);
            let request =
                request.header("content-type", "application/json").body(body.to_string().into());
            self.client.request_text(request.map_err(kube::Error::HttpError)?).await
        };
        retry(request).await.map(drop)
    }
}

//! Requests for objects of any type, by their paths.

use http::{Request, StatusCode};
use kube::core::Status;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::api::{Api, unless_gone};
use super::retry::retry_for;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, eyre};

/// Escapes one part of a path or one value of a query.
pub fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, &const { NON_ALPHANUMERIC.remove(b'-').remove(b'.') })
}

impl Api {
    /// Returns the object at this path, if there is one. It is never older than a write that has
    /// returned.
    pub async fn fetch(&self, path: &str) -> Result<Option<Value>> {
        match self.client.request(Request::get(path).body(Vec::new())?).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            found => found.map(Some).wrap_err_with(|| format!("cannot read {path}")),
        }
    }

    /// Returns the items of a list.
    pub async fn fetch_all(&self, path: &str) -> Result<Vec<Value>> {
        let mut list = self.fetch(path).await?.ok_or_else(|| eyre!("the API has no {path}"))?;
        Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    /// Waits until the server's cache of the resource at this path has reached a revision.
    pub async fn await_cache(&self, path: &str, revision: u64) -> Result<()> {
        let query = format!("resourceVersion={revision}&resourceVersionMatch=NotOlderThan");
        let path = format!("{path}?{query}&fieldSelector=metadata.name%3D-");
        retry_for(deadline::secs(30), async || self.fetch(&path).await).await.map(drop)
    }

    pub async fn fetch_text(&self, path: &str) -> Result<String> {
        Ok(self.client.request_text(Request::get(path).body(Vec::new())?).await?)
    }

    /// Applies an object on the server side, and takes over any field that another manager has.
    pub async fn apply(&self, path: &str, object: &Value) -> Result<()> {
        self.apply_with(path, object, "").await.map(drop)
    }

    /// Applies an object like [`Self::apply`], and returns its UID if it is new.
    pub async fn apply_or_create(&self, path: &str, object: &Value) -> Result<Option<String>> {
        let (status, stored) = self.apply_with(path, object, "").await?;
        let uid = stored["metadata"]["uid"].as_str().map(String::from);
        Ok(uid.filter(|_| status == StatusCode::CREATED))
    }

    /// Returns what `apply` would store.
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

    /// Applies a JSON merge patch. An object that has gone is no error.
    pub async fn merge(&self, path: &str, patch: &Value) -> Result<()> {
        let request = Request::patch(path).header("content-type", "application/merge-patch+json");
        let patched = self.client.request_text(request.body(serde_json::to_vec(patch)?)?).await;
        unless_gone(patched).wrap_err_with(|| format!("cannot change {path}"))
    }
}

//! Making an exposure's changes through the API, keeping them, and taking them back.

use std::time::Duration;

use futures::future::select_all;
use http::Request;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::agent::backoff::Backoff;
use crate::agent::mirror::Mirror;
use crate::base::deadline;
use crate::base::error::{Result, bail};
use crate::plan::available::{items, text};
use crate::plan::expose::{Exposure, LABEL};

/// The kinds that name webhooks.
const CALLERS: [(&str, &str); 3] = [
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
];

pub struct Objects<'a> {
    pub client: Client,
    pub exposure: &'a Exposure,
}

impl Objects<'_> {
    /// Returns the names of the objects whose webhooks now trust the CA.
    pub async fn claim(&self, node: &str) -> Result<Vec<String>> {
        let service = match self.service().await? {
            Some(service) => service,
            None => self.send("POST", &self.services(), &self.exposure.new_service()).await?,
        };
        let webhooks = self.assert(&service, node).await?;
        self.await_pods(&service, false).await?;
        Ok(webhooks)
    }

    /// Makes the changes again after each `kubectl apply` or `helm upgrade`. A reset or a deletion ends it.
    pub async fn keep(&self, node: &str) -> Result<()> {
        let Exposure { namespace, service, .. } = self.exposure;
        let version = |object: DynamicObject| object.metadata.resource_version;
        let services =
            Api::namespaced_with(self.client.clone(), namespace, &resource(("", "Service")));
        let mut mirrors = vec![Mirror::named(services, service, version)];
        mirrors.extend(self.callers().map(|api| Mirror::watch(api, version)));
        let mut backoff = Backoff::default();
        loop {
            let outcome = match self.service().await {
                Ok(Some(service)) if self.exposure.holds(&service) => {
                    self.assert(&service, node).await.map(drop)
                }
                Ok(_) => bail!("the Service was deleted, replaced or reset"),
                Err(error) => Err(error),
            };
            let change = async {
                select_all(mirrors.iter_mut().map(|mirror| Box::pin(mirror.changed()))).await;
                // An operator that puts its own bundle back must not make this spin.
                tokio::time::sleep(Duration::from_millis(20)).await;
            };
            backoff.next_round(outcome, change).await;
        }
    }

    pub async fn release(&self) -> Result<()> {
        self.set_trust(false).await?;
        match self.service().await? {
            Some(service) if self.exposure.owns(&service) => {
                let options = json!({"preconditions": {"uid": service["metadata"]["uid"]}});
                self.send("DELETE", &self.service_path(), &options).await?;
            }
            Some(service) if self.exposure.holds(&service) => {
                self.edit(&self.service_path(), &service, |it| self.exposure.release_service(it))
                    .await?;
                self.await_pods(&service, true).await?;
            }
            _ => {}
        }
        let own = format!("{}?labelSelector={LABEL}%3D{}", self.slices(), self.exposure.id);
        self.send("DELETE", &own, &json!({})).await.map(drop)
    }

    pub async fn service(&self) -> Result<Option<Value>> {
        match self.client.request(Request::get(self.service_path()).body(Vec::new())?).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    async fn assert(&self, service: &Value, node: &str) -> Result<Vec<String>> {
        for slice in self.exposure.slices(service, node) {
            let name = text(&slice["metadata"]["name"]);
            let path = format!("{}/{name}?fieldManager=kindrs&force=true", self.slices());
            self.send("PATCH", &path, &slice).await?;
        }
        self.edit(&self.service_path(), service, |it| self.exposure.claim_service(it)).await?;
        self.set_trust(true).await
    }

    async fn set_trust(&self, trusts: bool) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for api in self.callers() {
            let list = self.send("GET", api.resource_url(), &Value::Null).await?;
            for object in items(&list["items"]) {
                let name = text(&object["metadata"]["name"]);
                let change = |it: &mut Value| {
                    names.extend(self.exposure.set_trust(it, trusts).then(|| name.to_owned()))
                };
                self.edit(&format!("{}/{name}", api.resource_url()), object, change).await?;
            }
        }
        Ok(names)
    }

    /// Waits until the controller has given the port its pods, or taken them away. It may have none to give.
    async fn await_pods(&self, service: &Value, are_back: bool) -> Result<()> {
        let Exposure { service: name, .. } = self.exposure;
        let path =
            format!("{}?labelSelector=kubernetes.io/service-name%3D{name},!{LABEL}", self.slices());
        let port = self.exposure.port_name(service);
        let lags = |slice: &Value| {
            let has_port = items(&slice["ports"]).iter().any(|own| text(&own["name"]) == port);
            !items(&slice["endpoints"]).is_empty() && has_port != are_back
        };
        let wait = async {
            while items(&self.send("GET", &path, &Value::Null).await?["items"]).iter().any(lags) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            Ok(())
        };
        match are_back {
            true => tokio::time::timeout(deadline::secs(2), wait).await.unwrap_or(Ok(())),
            false => {
                deadline::within(deadline::secs(30), "the Service to drop its pods", wait).await
            }
        }
    }

    /// Leaves each field with its manager, so that a later server-side apply meets no conflict.
    async fn edit(
        &self,
        path: &str,
        object: &Value,
        change: impl FnOnce(&mut Value),
    ) -> Result<()> {
        let mut changed = object.clone();
        change(&mut changed);
        if changed != *object {
            let mut stored = self.send("PUT", path, &changed).await?;
            let managers = object["metadata"].get("managedFields");
            stored["metadata"]["managedFields"] = managers.cloned().unwrap_or(json!([{}]));
            // Somebody who has written since has the newer list.
            self.send("PUT", path, &stored).await.ok();
        }
        Ok(())
    }

    async fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let format =
            if method == "PATCH" { "application/apply-patch+yaml" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header("content-type", format);
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        Ok(self.client.request(request.body(body)?).await?)
    }

    fn callers(&self) -> impl Iterator<Item = Api<DynamicObject>> {
        let kinds = CALLERS.into_iter().filter(|_| self.exposure.ca.is_some());
        kinds.map(|kind| Api::all_with(self.client.clone(), &resource(kind)))
    }

    fn services(&self) -> String {
        format!("/api/v1/namespaces/{}/services", self.exposure.namespace)
    }

    fn service_path(&self) -> String {
        format!("{}/{}", self.services(), self.exposure.service)
    }

    fn slices(&self) -> String {
        format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", self.exposure.namespace)
    }
}

fn resource((group, kind): (&str, &str)) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind))
}

//! The connection to an API server, and requests for objects of known types.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Node as KubeNode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;

use super::retry::retry;
use super::transport;
use crate::base::error::{Result, WrapErr, ensure, eyre};
use crate::node::Node;
use crate::pki;

pub trait Object: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug> Object for K {}

pub trait Namespaced: Object<Scope = NamespaceResourceScope> {}
impl<K: Object<Scope = NamespaceResourceScope>> Namespaced for K {}

type Shared<T> = Arc<Mutex<T>>;

/// The API server of one control plane.
#[derive(Clone)]
pub struct Api {
    pub(super) client: kube::Client,
    /// What discovery has listed so far, by group and version.
    pub(super) resources: Shared<BTreeMap<String, Shared<Vec<APIResource>>>>,
}

impl Api {
    /// Reads the credentials; the connection is made on first use and again whenever it breaks.
    pub async fn new(control_plane: &Node, port: u16) -> Result<Self> {
        // admin.conf has no rights until kubeadm has bound them, except before Kubernetes 1.29.
        for file in ["/etc/kubernetes/super-admin.conf", "/etc/kubernetes/admin.conf"] {
            if let Some(text) = control_plane.read(file).await? {
                let (ca, login) = pki::embedded(&String::from_utf8_lossy(&text))
                    .wrap_err_with(|| format!("cannot use {file} of {}", control_plane.name()))?;
                let client = transport::client(control_plane, port, &ca, &login)?;
                return Ok(Self { client, resources: Arc::default() });
            }
        }
        Err(eyre!("{} has no admin kubeconfig", control_plane.name()))
    }

    /// Returns the readiness checks that the server does not pass.
    pub async fn failing_checks(&self) -> Result<Vec<String>> {
        let request = http::Request::get("/readyz").body(Vec::new().into())?;
        let response = self.client.send(request).await.map_err(|error| match error {
            kube::Error::Service(cause) => eyre!(cause),
            other => other.into(),
        })?;
        let status = response.status();
        let body = response.into_body().collect_bytes().await?;
        if status.is_success() {
            return Ok(Vec::new());
        }
        let body = String::from_utf8_lossy(&body);
        let failing = body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next());
        let failing: Vec<_> = failing.map(str::to_owned).collect();
        ensure!(!failing.is_empty(), "/readyz answers {status}");
        Ok(failing)
    }

    pub async fn nodes(&self) -> Result<Vec<KubeNode>> {
        let nodes = kube::Api::all(self.client.clone()).list(&from_cache()).await;
        Ok(nodes.wrap_err("cannot list nodes")?.items)
    }

    pub async fn list<K: Namespaced>(&self, namespace: &str, labels: &str) -> Result<Vec<K>> {
        let api = kube::Api::namespaced(self.client.clone(), namespace);
        let list = api.list(&from_cache().labels(labels)).await;
        Ok(list.wrap_err_with(|| format!("cannot list {}", K::plural(&())))?.items)
    }

    /// Returns the list at this path, as the server sent it.
    pub async fn list_at(&self, path: &str) -> Result<Value> {
        let request = http::Request::get(format!("{path}?resourceVersion=0")).body(Vec::new())?;
        self.client.request(request).await.wrap_err_with(|| format!("cannot list {path}"))
    }

    pub async fn get<K: Namespaced>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        let api = kube::Api::namespaced(self.client.clone(), namespace);
        let found = retry(|| api.get_opt(name)).await;
        found.wrap_err_with(|| format!("cannot read the {} {name}", K::kind(&())))
    }

    /// Lists across namespaces, by a field selector, and never from a cache.
    pub async fn select<K: Object>(&self, fields: &str) -> Result<Vec<K>> {
        let api = kube::Api::all(self.client.clone());
        let params = ListParams::default().fields(fields);
        let list = retry(|| api.list(&params)).await;
        Ok(list.wrap_err_with(|| format!("cannot list {}", K::plural(&())))?.items)
    }

    /// Streams every object of a kind, and each again when it changes. It ends at the first
    /// failure.
    pub fn changes<K: Object + Send + 'static>(&self) -> impl Stream<Item = K> + use<K> {
        let events = watcher(kube::Api::all(self.client.clone()), watcher::Config::default());
        events.applied_objects().scan((), |(), object| std::future::ready(object.ok()))
    }

    /// Changes an object's content, whatever its controllers write to its status meanwhile. Returns
    /// whether there was anything to change; an absent object has nothing.
    pub async fn edit<K: Namespaced + Serialize>(
        &self,
        namespace: &str,
        name: &str,
        change: impl Fn(&mut Value),
    ) -> Result<bool> {
        let Some(old) = self.get::<K>(namespace, name).await? else { return Ok(false) };
        let mut old = serde_json::to_value(old)?;
        if let Some(fields) = old.as_object_mut() {
            fields.retain(|field, _| field != "metadata" && field != "status");
        }
        let mut new = old.clone();
        change(&mut new);
        if new == old {
            return Ok(false);
        }
        let api = kube::Api::<K>::namespaced(self.client.clone(), namespace);
        let params = PatchParams::default();
        let patch = Patch::Merge(new);
        let patched = retry(|| api.patch(name, &params, &patch)).await;
        patched.map(|_| true).wrap_err_with(|| format!("cannot change the {} {name}", K::kind(&())))
    }

    /// Deletes the object unless it has changed since it was read.
    pub async fn delete_unchanged<K: Namespaced>(&self, object: &K) -> Result<()> {
        let namespace = object.namespace().unwrap_or_default();
        let api = kube::Api::<K>::namespaced(self.client.clone(), &namespace);
        let unchanged = Preconditions { resource_version: object.resource_version(), uid: None };
        let params = DeleteParams::default().preconditions(unchanged);
        match api.delete(&object.name_any(), &params).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            result => result.map(drop).wrap_err("cannot delete an object"),
        }
    }
}

/// Lists from the API server's cache, as polling must not load etcd while a cluster starts.
fn from_cache() -> ListParams {
    ListParams::default().match_any()
}

pub(super) fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => other.map(drop),
    }
}

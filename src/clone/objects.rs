//! Giving a clone its original's objects, under its own names and keys.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::base::error::{Result, WrapErr};
use crate::base::{deadline, wait, yaml};
use crate::etcd::Database;
use crate::kube::Api;
use crate::pki::{Reissuer, Roots};
use crate::provision::kubeadm_node::API_SECS;
use crate::provision::new_nodes::NewNodes;
use crate::provision::probe::{self, CrashScope};
use crate::render::clone::{
    Names, Renaming, SavedFiles, bootstrap_secrets, rekeyed, rekeyed_secret,
};
use crate::render::components::API_SERVER;
use crate::render::kubeadm::{self, Facts};
use crate::render::paths::MANIFESTS;

/// What a snapshot has of its cluster's API.
pub(super) struct SavedObjects {
    pub database: Database,
    /// The keys that have signed what is in it.
    pub roots: Roots,
}

impl SavedObjects {
    /// Writes the objects into the clone's etcd, which no API server has seen.
    pub async fn write(&self, new: &NewNodes<'_>, names: &Names, saved: &SavedFiles) -> Result<()> {
        let reissuer = self.reissuer(new)?;
        let cluster_name = document(new, "ClusterConfiguration")?["clusterName"].take();
        let mut renaming = Renaming::new(names, cluster_name);
        for entry in self.database.entries_below("/registry/csinodes/") {
            renaming.learn_topology(&entry?.1);
        }
        let cloned = |entry: Result<(&str, Vec<u8>)>| {
            let (key, value) = entry?;
            rekeyed(&reissuer, key, value).map_or(Ok(None), |value| renaming.apply(key, value))
        };
        let tokens = if may_encrypt(saved) { Vec::new() } else { tokens(new)? };
        let tokens = tokens.into_iter().map(|secret| Ok(as_stored(secret)));
        let entries = self.database.entries().map(cloned).filter_map(Result::transpose);
        let node = &new.etcd_member()?.node;
        let write = async {
            probe::etcd_gateway(node).await?.kv().await?.put_all(entries.chain(tokens)).await
        };
        probe::unless_crashing(&[node], CrashScope::Units, write).await
    }

    /// Does through the API what `write` cannot do where Secrets are encrypted at rest.
    pub async fn reissue_encrypted(&self, new: &NewNodes<'_>, saved: &SavedFiles) -> Result<()> {
        if !may_encrypt(saved) {
            return Ok(());
        }
        let api = new.first()?.api().await?;
        let reissuer = self.reissuer(new)?;
        let secrets = api.fetch_all("/api/v1/secrets").await?;
        for secret in secrets.iter().filter_map(|secret| rekeyed_secret(&reissuer, secret)) {
            despite_webhooks(async || replace_secret(api, secret.clone()).await).await?;
        }
        let tokens = tokens(new)?;
        despite_webhooks(async || api.create_missing(&tokens).await).await
    }

    fn reissuer(&self, new: &NewNodes<'_>) -> Result<Reissuer> {
        let own = new.authorities.get()?.roots(new.keys.get()?)?;
        Reissuer::new(&self.roots, &own).wrap_err("cannot give the clone its own keys")
    }
}

/// Returns whether Secrets may be encrypted at rest. A mounted manifest is not saved, so it may say so.
fn may_encrypt(saved: &SavedFiles) -> bool {
    let manifest = saved.get(&format!("{MANIFESTS}/{API_SERVER}.yaml"));
    manifest.is_none_or(|text| text.contains("--encryption-provider-config"))
}

/// Returns the document of this kind in the first control plane's kubeadm config.
fn document(new: &NewNodes<'_>, kind: &str) -> Result<Value> {
    let first = new.first()?;
    let token = new.keys.get()?.token.clone();
    let facts = Facts { token, ..Facts::placeholder(new.spec, first.version.clone()) };
    let documents = yaml::documents(&kubeadm::render(new.spec, &first.spec, &facts)?.config)?;
    Ok(documents.into_iter().find(|document| document["kind"] == kind).unwrap_or_default())
}

fn tokens(new: &NewNodes<'_>) -> Result<Vec<Value>> {
    if new.first()?.effective.skips("bootstrap-token") {
        return Ok(Vec::new());
    }
    bootstrap_secrets(&document(new, "InitConfiguration")?, Timestamp::now())
}

/// Returns the key and value in etcd. The API server reads JSON as it reads protobuf.
fn as_stored(mut secret: Value) -> (String, Vec<u8>) {
    let metadata = &mut secret["metadata"];
    metadata["uid"] =
        uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string().into();
    metadata["creationTimestamp"] = format!("{:.0}", Timestamp::now()).into();
    let name = metadata["name"].as_str().unwrap_or_default();
    (format!("/registry/secrets/kube-system/{name}"), secret.to_string().into())
}

async fn replace_secret(api: &Api, mut secret: Value) -> Result<()> {
    secret["metadata"]["resourceVersion"].take();
    if secret["immutable"] != true {
        return api.replace(&secret).await;
    }
    secret["metadata"]["uid"].take();
    api.delete(&secret).await?;
    api.create_missing(&[secret]).await
}

/// Retries a write, as a webhook for Secrets refuses every write until its pods are back.
async fn despite_webhooks(write: impl AsyncFn() -> Result<()>) -> Result<()> {
    let pause = Duration::from_millis(500);
    wait::until_ok("the API to take a Secret", deadline::secs(API_SECS), pause, write).await
}

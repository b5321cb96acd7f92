//! etcd's JSON gateway.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::{TryStreamExt, stream};
use http::StatusCode;
use serde_json::{Value, json};

use crate::base::deadline;
use crate::base::error::{Result, ensure, eyre};
use crate::base::wait::{self, Check};
use crate::kube::Tls;
use crate::node::Node;
use crate::pki::Credential;

/// etcd takes at most 128 writes and 1.5 MiB in one request.
const BATCH_KEYS: usize = 100;
const BATCH_BYTES: usize = 512 << 10;

pub struct Gateway {
    node: Node,
    /// The host and port, from inside the node.
    listener: (String, u16),
    tls: Tls,
}

impl Gateway {
    /// Reads etcd's client credentials from the node's directory `certificates`.
    pub(super) async fn new(
        node: &Node,
        listener: (String, u16),
        certificates: &str,
    ) -> Result<Self> {
        let read = async |file: &str| {
            let path = format!("{certificates}/{file}");
            node.read_text(&path).await?.ok_or_else(|| eyre!("{} has no {path}", node.name()))
        };
        let (ca, cert, key) = tokio::try_join!(
            read("ca.crt"),
            read("healthcheck-client.crt"),
            read("healthcheck-client.key")
        )?;
        Ok(Self { node: node.clone(), listener, tls: Tls::new(&ca, &Credential { cert, key })? })
    }

    pub fn port(&self) -> u16 {
        self.listener.1
    }

    pub(super) async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let connect = self.tls.connect(&self.node, &self.listener);
        let post =
            async { connect.await?.post(&format!("/v3/{method}"), request.to_string()).await };
        answer(deadline::within(deadline::secs(15), "etcd", post).await?)
    }

    /// Writes each batch of keys and values in one revision, unless one of its keys exists. Has no
    /// timeout; the caller must set one.
    pub async fn create(&self, batches: &[Vec<(String, String)>]) -> Result<()> {
        let session = self.tls.connect(&self.node, &self.listener).await?;
        let write = async |batch: &Vec<(String, String)>| {
            let mut absent = Vec::new();
            let mut puts = Vec::new();
            for (key, value) in batch {
                let [key, value] = [key, value].map(|text| BASE64_STANDARD.encode(text));
                absent.push(json!({"key": key, "target": "CREATE", "create_revision": "0"}));
                puts.push(json!({"request_put": {"key": key, "value": value}}));
            }
            let request = json!({"compare": absent, "success": puts});
            answer(session.post("/v3/kv/txn", request.to_string()).await?)
        };
        // All at once, so that they share etcd's writes to disk.
        futures::future::try_join_all(batches.iter().map(write)).await.map(drop)
    }

    /// Writes all of these, whatever is there, and outlasts an election. Has no timeout; the caller
    /// must set one.
    pub async fn put(
        &self,
        entries: impl Iterator<Item = Result<(String, Vec<u8>)>>,
    ) -> Result<()> {
        let mut entries = entries.peekable();
        let mut next_batch = || {
            let mut puts = Vec::new();
            let mut bytes = 0;
            let size =
                |entry: &Result<(_, Vec<u8>)>| entry.as_ref().map_or(0, |(_, value)| value.len());
            while let Some(entry) = entries.next_if(|next| {
                puts.is_empty() || (puts.len() < BATCH_KEYS && bytes + size(next) <= BATCH_BYTES)
            }) {
                bytes += size(&entry);
                let (key, value) = entry?;
                puts.push(json!({"request_put": {"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)}}));
            }
            Ok((!puts.is_empty()).then(|| json!({"success": puts}).to_string()))
        };
        let session = self.tls.connect(&self.node, &self.listener).await?;
        let write = async |request: String| {
            let attempt = async || match session.post("/v3/kv/txn", request.clone()).await? {
                (status, text) if status.is_server_error() => Ok(Check::NotYet(text)),
                other => answer(other).map(|_| Check::Done(())),
            };
            wait::until("etcd", deadline::secs(120), Duration::from_millis(100), attempt).await
        };
        stream::iter(std::iter::from_fn(|| next_batch().transpose()))
            .try_for_each_concurrent(4, write)
            .await
    }
}

fn answer((status, text): (StatusCode, String)) -> Result<Value> {
    let answer: Value = serde_json::from_str(&text).unwrap_or_default();
    ensure!(status.is_success(), "{}", answer["message"].as_str().unwrap_or(&text));
    Ok(answer)
}

//! etcd's JSON gateway.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use http::StatusCode;
use serde_json::{Value, json};

use super::kv::Kv;
use crate::base::deadline;
use crate::base::error::{Result, ensure, eyre};
use crate::kube::Tls;
use crate::node::Node;
use crate::pki::Credential;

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

    /// Connects to the keys and values.
    pub async fn kv(&self) -> Result<Kv> {
        self.tls.connect(&self.node, &self.listener).await.map(Kv)
    }
}

fn answer((status, text): (StatusCode, String)) -> Result<Value> {
    let answer: Value = serde_json::from_str(&text).unwrap_or_default();
    ensure!(status.is_success(), "{}", answer["message"].as_str().unwrap_or(&text));
    Ok(answer)
}

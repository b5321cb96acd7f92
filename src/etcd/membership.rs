//! Adding and removing members, through etcd's JSON gateway.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::deadline;
use crate::error::{Result, WrapErr, ensure, eyre, message};
use crate::kube::Tls;
use crate::node::Node;
use crate::pki::Credential;
use crate::wait::{self, Check};

/// The cluster as one member sees it.
pub struct Membership {
    node: Node,
    /// The host and port, from inside the node.
    listener: (String, u16),
    tls: Tls,
}

#[derive(Debug, Deserialize)]
pub struct Peer {
    #[serde(rename = "ID")]
    id: String,
    /// Empty until the member has started.
    #[serde(default)]
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    pub learner: bool,
}

impl Membership {
    /// `certificates` is the directory of etcd's certificates on that node.
    pub(super) async fn through(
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

    async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let path = format!("/v3/{method}");
        let post = self.tls.post(&self.node, &self.listener, &path, request.to_string());
        let (status, text) = deadline::within(deadline::secs(15), "etcd", post).await?;
        let answer: Value = serde_json::from_str(&text).unwrap_or_default();
        ensure!(status.is_success(), "{}", answer["message"].as_str().unwrap_or(&text));
        Ok(answer)
    }

    pub async fn peers(&self) -> Result<Vec<Peer>> {
        let answer = self.call("cluster/member/list", json!({})).await;
        let mut answer = answer.wrap_err("cannot list etcd's members")?;
        Ok(serde_json::from_value(answer["members"].take())?)
    }

    /// Makes the request that `next` asks for, given the member with this URL, until it asks for none.
    /// etcd refuses changes for some seconds after each, and while a learner catches up.
    async fn converge(
        &self,
        what: &str,
        url: &str,
        next: impl Fn(Option<&Peer>) -> Option<(&'static str, Value)>,
    ) -> Result<()> {
        let round = async || {
            let peers = self.peers().await?;
            match next(peers.iter().find(|peer| peer.urls.iter().any(|own| own == url))) {
                Some((method, request)) => self.call(method, request).await.map(drop),
                None => Ok(()),
            }
        };
        let check = async || {
            Ok(round().await.map_or_else(|error| Check::NotYet(message(&error)), Check::Done))
        };
        let pause = Duration::from_millis(400);
        wait::until(&format!("etcd to {what}"), deadline::secs(120), pause, check).await
    }

    /// A learner has no vote, so one that never starts costs no quorum.
    pub async fn add_learner(&self, url: &str) -> Result<()> {
        let add = ("cluster/member/add", json!({"peerURLs": [url], "isLearner": true}));
        self.converge("take a member", url, |peer| peer.is_none().then(|| add.clone())).await
    }

    pub async fn promote(&self, url: &str) -> Result<()> {
        let promote = |peer: &Peer| ("cluster/member/promote", json!({"ID": peer.id}));
        self.converge("give a member its vote", url, |peer| peer.filter(|p| p.learner).map(promote))
            .await
    }

    pub async fn remove(&self, url: &str) -> Result<()> {
        let remove = |peer: &Peer| ("cluster/member/remove", json!({"ID": peer.id}));
        self.converge("drop a member", url, |peer| peer.map(remove)).await
    }

    /// Spares the cluster an election. Only the leader can do this.
    pub async fn hand_over_to(&self, url: &str) -> Result<()> {
        let peers = self.peers().await?;
        let heir = peers.iter().find(|peer| peer.urls.iter().any(|own| own == url));
        let heir = heir.ok_or_else(|| eyre!("{url} is not a member"))?;
        self.call("maintenance/transfer-leadership", json!({"targetID": heir.id})).await.map(drop)
    }
}

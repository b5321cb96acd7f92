//! Adding and removing members.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::checkpoint::Member;
use super::gateway::Gateway;
use crate::base::error::{Result, WrapErr, eyre};
use crate::base::{deadline, wait};

/// The cluster as one member sees it.
pub struct Membership(pub(super) Gateway);

#[derive(Debug, Deserialize)]
pub struct Peer {
    #[serde(rename = "ID")]
    id: String,
    /// The member's name, which is empty until it has started.
    #[serde(default)]
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    pub learner: bool,
}

/// Returns whether both have the same members, with the same votes.
fn agree(peers: &[Peer], records: &[Vec<u8>]) -> Result<bool> {
    let mut stored = BTreeSet::new();
    for record in records {
        let Member { id, is_learner, .. } = Member::parse(record)?;
        stored.insert((id.to_string(), is_learner));
    }
    Ok(stored == peers.iter().map(|peer| (peer.id.clone(), peer.learner)).collect())
}

fn with_url<'a>(peers: &'a [Peer], url: &str) -> Option<&'a Peer> {
    peers.iter().find(|peer| peer.urls.iter().any(|own| own == url))
}

impl Membership {
    /// Returns whether these records of a database file describe the cluster as it is.
    pub async fn is_as_stored(&self, records: &[Vec<u8>]) -> Result<bool> {
        agree(&self.peers().await?, records)
    }

    pub async fn peers(&self) -> Result<Vec<Peer>> {
        let answer = self.0.call("cluster/member/list", json!({})).await;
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
            match next(with_url(&peers, url)) {
                Some((method, request)) => self.0.call(method, request).await.map(drop),
                None => Ok(()),
            }
        };
        let pause = Duration::from_millis(400);
        wait::until_ok(&format!("etcd to {what}"), deadline::secs(120), pause, round).await
    }

    /// Adds a learner. A learner has no vote, so one that never starts costs no quorum.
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

    /// Transfers the leadership, which spares the cluster an election. Only the leader can do this.
    pub async fn hand_over_to(&self, url: &str) -> Result<()> {
        let peers = self.peers().await?;
        let successor = with_url(&peers, url);
        let successor = successor.ok_or_else(|| eyre!("{url} is not a member"))?;
        self.0
            .call("maintenance/transfer-leadership", json!({"targetID": successor.id}))
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_member_that_has_left_or_has_got_its_vote_is_noticed() {
        let peers = json!([{"ID": "18446744073709551615", "peerURLs": []}]);
        let peers: Vec<Peer> = serde_json::from_value(peers).unwrap();
        let agrees = |records: &[Value]| {
            let records: Vec<_> = records.iter().map(|record| record.to_string().into()).collect();
            agree(&peers, &records).unwrap()
        };
        assert!(agrees(&[json!({"id": u64::MAX})]));
        assert!(!agrees(&[json!({"id": u64::MAX, "isLearner": true})]));
        assert!(!agrees(&[json!({"id": u64::MAX}), json!({"id": 2})]));
        assert!(!agrees(&[]));
    }
}

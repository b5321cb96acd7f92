//! NetworkPolicy for the pods of one node, as plain nftables rules.

mod compile;
mod matches;
mod model;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use kube::{Api, Client};
use tokio::sync::Notify;

use self::compile::Cluster;
use self::model::{Namespace, Pod, Policy};
use super::node::{self, Node};
use crate::agent::backoff::Backoff;
use crate::agent::mirror::Mirror;
use crate::agent::nft;
use crate::base::error::Result;

/// The image's entrypoint makes this file at each start of the node.
const BOOTED: &str = "/run/kindnet/booted";

/// Tells `enforced` whenever the node's rules are current.
pub async fn enforce(client: Client, node: &str, mut nodes: Mirror<Node>, enforced: &Notify) {
    let booted = boot_time();
    let mut policies = Mirror::watch(Api::all(client.clone()), Policy::view);
    let mut table = Table { chains: None, enforced };
    let mut backoff = Backoff::default();
    loop {
        // Most clusters never get a policy, and so never pay for watching every pod on every node.
        while policies.current().await.is_empty() {
            backoff.next_round(table.set(String::new()).await, policies.changed()).await;
        }
        let mut pods = Mirror::watch(Api::all(client.clone()), Pod::view);
        let mut namespaces = Mirror::watch(Api::all(client.clone()), Namespace::view);
        loop {
            let cluster = Cluster {
                namespaces: namespaces.current().await,
                pods: pods.current().await,
                policies: policies.current().await,
            };
            if cluster.policies.is_empty() {
                break;
            }
            let known = nodes.current().await;
            let chains = cluster.chains(node, node::pod_ranges(&known, node), booted);
            let change = async {
                tokio::select! {
                    () = policies.changed() => {}
                    () = pods.changed() => {}
                    () = namespaces.changed() => {}
                    () = nodes.changed() => {}
                }
            };
            backoff.next_round(table.set(chains).await, change).await;
        }
    }
}

/// Returns when the node booted, in whole seconds like the API's times.
fn boot_time() -> Option<Timestamp> {
    let modified = std::fs::metadata(BOOTED).ok()?.modified().ok()?;
    Timestamp::from_second(Timestamp::try_from(modified).ok()?.as_second()).ok()
}

struct Table<'a> {
    /// The installed chains. They are unknown at first: an earlier run, or the node's entrypoint,
    /// may have left rules behind.
    chains: Option<String>,
    enforced: &'a Notify,
}

impl Table<'_> {
    async fn set(&mut self, chains: String) -> Result<()> {
        if self.chains.as_ref() != Some(&chains) {
            nft::replace_table("kindnet-policies", &chains).await?;
            self.chains = Some(chains);
            self.enforced.notify_one();
        }
        Ok(())
    }
}

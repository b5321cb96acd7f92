//! NetworkPolicy for the pods of one node, as plain nftables rules.

mod compile;
mod matches;
mod model;
#[cfg(test)]
mod tests;

use kube::{Api, Client};

use self::compile::Cluster;
use self::model::{Namespace, Pod, Policy};
use super::node::{self, Node};
use crate::agent::backoff::Backoff;
use crate::agent::mirror::Mirror;
use crate::agent::nft;
use crate::error::Result;

pub async fn enforce(client: Client, node: &str, mut nodes: Mirror<Node>) {
    let mut policies = Mirror::watch(Api::all(client.clone()), Policy::view);
    let mut table = Table::default();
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
            let chains = cluster.chains(node, node::pod_ranges(&nodes.current().await, node));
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

#[derive(Default)]
struct Table {
    /// `None` at first: an earlier run may have left rules behind.
    chains: Option<String>,
}

impl Table {
    async fn set(&mut self, chains: String) -> Result<()> {
        if self.chains.as_ref() != Some(&chains) {
            nft::replace_table("kindnet-policies", &chains).await?;
            self.chains = Some(chains);
        }
        Ok(())
    }
}

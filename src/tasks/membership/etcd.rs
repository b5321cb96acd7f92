//! Keeping etcd's membership in step with the nodes.

use futures::future::try_join_all;

use crate::base::deadline;
use crate::base::error::{Result, eyre};
use crate::etcd::{Health, Local, Membership};
use crate::provision::kubeadm_node::KubeadmNode;
use crate::render::kubeadm::peer_url;
use crate::state::{Cluster, Member};

/// The members on a cluster's nodes, each with its health.
pub(super) struct Members<'a>(Vec<(&'a str, Local, Health)>);

impl<'a> Members<'a> {
    pub async fn survey(cluster: &'a Cluster, leaving: Option<&str>) -> Result<Self> {
        let ask = async |host: &'a Member| {
            let local = match Local::of(&host.node).await {
                // A node that is too broken to be read must still be able to go.
                Err(_) if leaving == Some(host.name()) => None,
                read => read?,
            };
            let Some(local) = local else { return Ok(None) };
            let health = match host.is_running() {
                true => local.health(deadline::secs(20)).await,
                false => Health::Down("its node is not running".to_owned()),
            };
            Result::<_>::Ok(Some((host.name(), local, health)))
        };
        Ok(Self(try_join_all(cluster.etcd_hosts().map(ask)).await?.into_iter().flatten().collect()))
    }

    /// Reaches etcd through a healthy member other than `name`. Returns `None` for the user's own etcd.
    async fn without(&self, name: &str) -> Result<Option<(&str, Membership)>> {
        let mut others = self.0.iter().filter(|(other, ..)| *other != name).peekable();
        if others.peek().is_none() {
            return Ok(None);
        }
        let healthy = others.find(|(.., health)| health.is_healthy());
        let (other, local, _) =
            healthy.ok_or_else(|| eyre!("no other member of etcd is healthy"))?;
        Ok(Some((other, local.membership().await?)))
    }

    /// Adds a learner. Returns each member as `name=URL`, the new one included.
    pub async fn add_learner(&self, new: &KubeadmNode) -> Result<Option<Vec<String>>> {
        let Some((_, etcd)) = self.without(new.name()).await? else { return Ok(None) };
        let own = peer_url(new.name());
        etcd.add_learner(&own).await?;
        let mut members = Vec::new();
        for peer in etcd.peers().await? {
            let called =
                if peer.urls.contains(&own) { &new.effective.node_name } else { &peer.name };
            members.extend(peer.urls.iter().map(|url| format!("{called}={url}")));
        }
        Ok(Some(members))
    }

    pub async fn promote(&self, name: &str) -> Result<()> {
        let Some((_, etcd)) = self.without(name).await? else { return Ok(()) };
        etcd.promote(&peer_url(name)).await
    }

    /// Removes a node's etcd member, if it has one.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let Some((successor, etcd)) = self.without(name).await? else { return Ok(()) };
        if let Some((_, leader, _)) =
            self.0.iter().find(|(own, _, health)| *own == name && health.is_leader())
        {
            // Failing that, there is an election.
            drop(
                async { leader.membership().await?.hand_over_to(&peer_url(successor)).await }.await,
            );
        }
        etcd.remove(&peer_url(name)).await
    }
}

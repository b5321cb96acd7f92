//! The etcd member on one node.

use std::path::PathBuf;
use std::time::Duration;

use super::database::Directories;
use super::gateway::Gateway;
use super::membership::Membership;
use crate::base::deadline::{self, Expired};
use crate::base::error::{self, Result, WrapErr, eyre, message};
use crate::kube::{Plain, StaticPod};
use crate::node::Node;
use crate::render::paths::MANIFESTS;

pub struct Local {
    node: Node,
    pub pod: StaticPod,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// It can serve a read through the quorum.
    Healthy { leader: bool },
    /// It said that it cannot, or it does not run.
    Down(String),
    /// The member did not answer in time, and may only be slow.
    NoAnswer,
}

impl Health {
    pub fn is_healthy(&self) -> bool {
        matches!(self, Self::Healthy { .. })
    }

    pub fn is_leader(&self) -> bool {
        *self == Self::Healthy { leader: true }
    }
}

impl Local {
    pub fn new(node: &Node, pod: StaticPod) -> Self {
        Self { node: node.clone(), pod }
    }

    /// Returns `None` if the node runs no etcd.
    pub async fn of(node: &Node) -> Result<Option<Self>> {
        let manifest = node.read(&format!("{MANIFESTS}/etcd.yaml")).await?;
        let pod = manifest.as_deref().map(StaticPod::parse).transpose();
        let pod =
            pod.wrap_err_with(|| format!("cannot read etcd's manifest on {}", node.name()))?;
        Ok(pod.map(|pod| Self::new(node, pod)))
    }

    fn data_directory(&self) -> String {
        Directories::of(Some(&self.pod)).data
    }

    /// Returns whether stopping the node would lose the member's data.
    pub async fn lives_in_memory(&self) -> Result<bool> {
        let command = self.node.command(["stat", "--file-system", "--format=%T", "--"]);
        let kind = command.args([self.data_directory()]).output().await?.stdout;
        Ok(matches!(kind.trim(), "tmpfs" | "ramfs"))
    }

    /// Returns whether the data directory is on a well-known tmpfs, for a node that cannot be
    /// asked.
    pub fn is_on_a_known_tmpfs(&self) -> bool {
        let directory = PathBuf::from(self.data_directory());
        ["/tmp", "/run", "/var/run", "/dev/shm"].iter().any(|mount| directory.starts_with(mount))
    }

    pub async fn health(&self, limit: Duration) -> Health {
        match deadline::within(limit, "etcd", self.ask_health()).await {
            Ok(health) => health,
            Err(error) if error::is::<Expired>(&error) => Health::NoAnswer,
            Err(error) => Health::Down(message(&error)),
        }
    }

    /// Returns the host and port of the first URL in a flag. kubeadm puts the loopback address
    /// there.
    fn listener(&self, flag: &str) -> Result<(String, u16)> {
        let url =
            self.pod.flag(flag).and_then(|urls| urls.split(',').next()?.parse::<http::Uri>().ok());
        let address = |url: http::Uri| {
            Some((url.host()?.trim_matches(['[', ']']).to_owned(), url.port_u16()?))
        };
        url.and_then(address).ok_or_else(|| eyre!("etcd has no host and port in --{flag}"))
    }

    async fn ask_health(&self) -> Result<Health> {
        let (host, port) = &self.listener("listen-metrics-urls")?;
        let mut connection = Plain::connect(&self.node, host, *port).await?;
        let (status, _) = connection.get("/health").await?;
        let (_, metrics) = connection.get("/metrics").await?;
        let leader = metrics.lines().any(|line| line == "etcd_server_is_leader 1");
        Ok(match status.is_success() {
            true => Health::Healthy { leader },
            false => Health::Down("it cannot serve reads".to_owned()),
        })
    }

    /// Returns the cluster as this member sees it.
    pub async fn membership(&self) -> Result<Membership> {
        self.gateway().await.map(Membership)
    }

    pub async fn gateway(&self) -> Result<Gateway> {
        let ca = self.pod.flag("peer-trusted-ca-file").and_then(|path| path.rsplit_once('/'));
        let certificates = ca.map_or("/etc/kubernetes/pki/etcd", |ca| ca.0);
        Gateway::new(&self.node, self.listener("listen-client-urls")?, certificates).await
    }
}

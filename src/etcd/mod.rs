//! What the etcd member on a node says about itself, and who its peers are.

mod membership;

use serde::Serialize;

pub use self::membership::{Membership, keeps_quorum};
use crate::api::plain_get;
use crate::error::{Result, eyre};
use crate::node::Node;
use crate::yaml;

const MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";

/// A member as its static pod describes it.
pub struct Member {
    node: Node,
    flags: Vec<String>,
    image: String,
}

#[derive(Debug, Serialize)]
pub struct Health {
    pub healthy: bool,
    pub leader: bool,
}

impl Member {
    /// `None` if the node runs no etcd.
    pub async fn of(node: &Node) -> Result<Option<Self>> {
        let Some(text) = node.read(MANIFEST).await? else { return Ok(None) };
        let pod = yaml::documents(&String::from_utf8_lossy(&text))?;
        let container = pod.first().and_then(|pod| pod.pointer("/spec/containers/0"));
        let container =
            container.ok_or_else(|| eyre!("{MANIFEST} of {} has no container", node.name()))?;
        Ok(Some(Self {
            node: node.clone(),
            flags: serde_json::from_value(container["command"].clone())?,
            image: container["image"].as_str().unwrap_or_default().to_owned(),
        }))
    }

    pub fn image_tag(&self) -> &str {
        self.image.rsplit(':').next().unwrap_or_default()
    }

    fn flag(&self, name: &str) -> Option<&str> {
        let value = self.flags.iter().rev().map(|flag| flag.strip_prefix("--")?.strip_prefix(name));
        value.flatten().find_map(|rest| rest.strip_prefix('='))
    }

    /// Whether stopping the node would lose the member's data.
    pub async fn lives_in_memory(&self) -> Result<bool> {
        let directory = self.flag("data-dir").unwrap_or("/var/lib/etcd");
        let command = self.node.command(["stat", "--file-system", "--format=%T", "--", directory]);
        Ok(matches!(command.output().await?.stdout.trim(), "tmpfs" | "ramfs"))
    }

    /// Healthy means that the member can serve a read through the quorum.
    pub async fn health(&self) -> Result<Health> {
        let url = self.flag("listen-metrics-urls").and_then(|urls| urls.split(',').next());
        let url: http::Uri = url.ok_or_else(|| eyre!("etcd has no metrics listener"))?.parse()?;
        let host = url.host().unwrap_or("127.0.0.1").trim_matches(['[', ']']);
        let get = |path| plain_get(&self.node, host, url.port_u16().unwrap_or(2381), path);
        let ((status, _), (_, metrics)) = tokio::try_join!(get("/health"), get("/metrics"))?;
        let leader = metrics.lines().any(|line| line == "etcd_server_is_leader 1");
        Ok(Health { healthy: status.is_success(), leader })
    }
}

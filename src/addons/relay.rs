//! A port of a node that leads to a Service.
//!
//! It goes by the Service's name in cluster DNS. So it serves every type, adds no object to the
//! cluster, and outlasts the Service's pods and its address.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::node::Files;
use crate::state::Member;

/// The relays' ports, which lie above the kernel's ephemeral range and the NodePort range.
pub const PORTS: RangeInclusive<u16> = 61000..=u16::MAX;
const UNITS: &str = "/etc/systemd/system";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relay {
    pub namespace: String,
    pub service: String,
    /// The Service's port.
    pub port: u16,
    /// The `host:port` to connect to.
    pub address: String,
    pub resolver: IpAddr,
}

fn settings(number: u16) -> String {
    format!("/etc/kindrs/relay-{number}")
}

fn link(number: u16) -> String {
    format!("{UNITS}/sockets.target.wants/kindrs-relay@{number}.socket")
}

async fn systemctl(member: &Member, verb: &str, number: u16, kinds: &[&str]) -> Result<()> {
    let units = kinds.iter().map(|kind| format!("kindrs-relay@{number}.{kind}"));
    member.node.command(["systemctl", verb]).args(units).run().await.map(drop)
}

impl Relay {
    fn settings(&self) -> String {
        format!("TARGET={}\n", self.address)
    }

    /// Opens the relay's port on a node. A stopped node opens it at its next start.
    pub async fn open(&self, member: &Member, number: u16) -> Result<()> {
        let socket = format!("{UNITS}/kindrs-relay@.socket");
        let files = Files::new()
            .file(&socket, 0o644, include_str!("../../templates/node/kindrs-relay@.socket"))
            .file(
                format!("{UNITS}/kindrs-relay@.service"),
                0o644,
                include_str!("../../templates/node/kindrs-relay@.service"),
            )
            .symlink(link(number), socket)
            .file("/etc/kindrs/resolv.conf", 0o644, format!("nameserver {}\n", self.resolver))
            .file(settings(number), 0o644, self.settings());
        member.node.write(&files).await?;
        if !member.is_running() {
            return Ok(());
        }
        // A port that was deleted while the node was stopped may have had this number.
        systemctl(member, "stop", number, &["socket", "service"]).await?;
        systemctl(member, "start", number, &["socket"]).await
    }

    /// Opens the port unless the node has it already. A new node or container does not.
    pub async fn ensure_open(&self, member: &Member, number: u16) -> Result<()> {
        if member.node.read_text(&settings(number)).await? == Some(self.settings()) {
            return Ok(());
        }
        self.open(member, number).await
    }
}

/// Closes a relay's port. A stopped node keeps it, but nothing on the host leads there.
pub async fn close(member: &Member, number: u16) -> Result<()> {
    if !member.is_running() || member.node.read(&settings(number)).await?.is_none() {
        return Ok(());
    }
    systemctl(member, "stop", number, &["socket", "service"]).await?;
    member.node.command(["rm", "-f", &link(number), &settings(number)]).run().await.map(drop)
}

//! Coarse timers, for as long as a cluster is being created.
//!
//! A busy Go program wakes a thread of its runtime every 20 microseconds, and a new node starts dozens
//! of them. With timer slack the kernel wakes them less often. Pods inherit it, so it is taken
//! from every thread before a setup begins or the command returns.

use crate::base::error::message;
use crate::base::script::script;
use crate::config::NodeSpec;
use crate::node::{Files, Node};
use crate::pipeline::Events;

const SETTING: &str = "/etc/systemd/system.conf.d/kindrs-coarse-timers.conf";

#[derive(Clone, Copy, PartialEq)]
pub enum Slack {
    /// Until `restore`, and no longer than the node's first boot.
    Coarse,
    Usual,
}

impl Slack {
    /// For a container that has not started yet.
    pub(super) fn add_to(self, files: Files, node: &NodeSpec) -> Files {
        if self == Self::Usual || node.is_mounted(SETTING) {
            return files;
        }
        files.file(SETTING, 0o644, include_str!("../../../templates/node/coarse-timers.conf"))
    }
}

/// A failure is not worth the cluster.
pub(super) async fn restore(node: &Node, events: &Events) {
    if let Err(error) = node.command(script!("restore-timers")).run().await {
        let name = node.name();
        events.warn(format!(
            "timers on {name} may fire a few milliseconds late until it is restarted: {}",
            message(&error)
        ));
    }
}

//! Gives all processes in new nodes, and in several that start again, coarse timers, until the cluster is usable.
//!
//! A busy Go program wakes a thread of its runtime every 20 microseconds, and a new node starts dozens of
//! them. With timer slack the kernel wakes them less often. Pods inherit it, so it is taken away
//! again before a setup begins or the command returns, and by the node itself after a minute. See `sysmon` in
//! <https://github.com/golang/go/blob/go1.24.0/src/runtime/proc.go>.

use std::path::Path;

use super::speedup::{About, Speedup};
use crate::base::error::message;
use crate::base::script::script;
use crate::config::{ClusterSpec, Role};
use crate::node::{Files, Node};
use crate::provision::Env;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::new_nodes::NodeTask;
use crate::render::paths::BOOT_SCRIPTS;
use crate::state::Member;

pub const ABOUT: About = About { name: "timer-slack", checked: None };

/// Differs from the slack that the kubelet and the control plane keep.
const NANOSECONDS: &str = "5000000";
const SETTING: &str = "/etc/systemd/system.conf.d/kindrs-coarse-timers.conf";
const RESTORE: &str = "/kind/kindrs/restore-timers";

pub struct TimerSlack;

impl Extension for TimerSlack {
    fn node_files(&self, node: &KubeadmNode, files: Files) -> Files {
        if node.spec.is_mounted(SETTING) {
            return files;
        }
        with_setting(files, node.name())
    }
}

fn with_setting(files: Files, node: &str) -> Files {
    ABOUT.log_use(node);
    // systemd has read the setting by the time that this runs, and no later boot may see it. The command may be
    // killed, or give up its wait.
    let cleanup =
        format!("#!/bin/sh\nrm -f {SETTING} \"$0\"\nsleep 60 && {RESTORE} {NANOSECONDS} &\n");
    files
        .file(SETTING, 0o644, format!("[Manager]\nTimerSlackNSec={NANOSECONDS}\n"))
        .file(RESTORE, 0o755, include_str!("../../templates/scripts/restore-timers"))
        .file(format!("{BOOT_SCRIPTS}/forget-coarse-timers"), 0o755, cleanup)
}

pub fn for_next_boot(files: Files, member: &Member) -> Files {
    match member.container.mounts.keys().any(|mount| Path::new(SETTING).starts_with(mount)) {
        true => files,
        false => with_setting(files, member.name()),
    }
}

/// A failure is not worth the cluster.
pub async fn restore(env: &Env, node: &Node) {
    if let Err(error) = node.command(script!("restore-timers")).args([NANOSECONDS]).run().await {
        env.events().warn(format!(
            "timers on {} may fire a few milliseconds late: {}",
            node.name(),
            message(&error)
        ));
    }
}

impl Speedup for TimerSlack {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn undo(&self, spec: &ClusterSpec) -> Option<NodeTask<'_>> {
        let task =
            NodeTask::new("timers", "Restoring precise timers").on(spec.names_with(&Role::ALL));
        Some(task.run(async |new, name| {
            restore(new.env, &new.machines.get(name)?.node).await;
            Ok(())
        }))
    }
}

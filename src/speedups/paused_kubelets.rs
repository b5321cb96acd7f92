//! In a start, pauses a worker's first kubelet, which is replaced once the API serves.
//!
//! With no static pods to start, it would only take processor time from the control plane.

use super::speedup::About;
use crate::node::Files;
use crate::render::paths::BOOT_SCRIPTS;
use crate::state::{Group, Member};

pub const ABOUT: About = About { name: "paused-kubelets", checked: None };

/// `kubelet_started` in `lifecycle.d/kubelet.sh` looks for the file that this makes.
const SCRIPT: &str = "#!/bin/sh\n: >/run/kindrs-pause-kubelet\nexec rm -f \"$0\"\n";

pub fn for_next_boot(files: Files, member: &Member) -> Files {
    if member.group != Group::Worker {
        return files;
    }
    ABOUT.log_use(member.name());
    files.file(format!("{BOOT_SCRIPTS}/pause-kubelet"), 0o755, SCRIPT)
}

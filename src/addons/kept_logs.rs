//! Keeping the logs of deleted pods, which may hold the cause of a test's failure. A reset removes them.

use crate::node::Files;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::node_files;

const UNIT: &str = "kindrs-keep-logs.service";

pub struct KeptLogs;

impl Extension for KeptLogs {
    fn node_files(&self, _: &KubeadmNode, files: Files) -> Files {
        let unit = include_str!("../../templates/node/kindrs-keep-logs.service");
        let files = files.file(
            "/kind/kindrs/keep-logs",
            0o755,
            include_str!("../../templates/node/keep-logs"),
        );
        node_files::enable(files.file(format!("/etc/systemd/system/{UNIT}"), 0o644, unit), UNIT)
    }
}

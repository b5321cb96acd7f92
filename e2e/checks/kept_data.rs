//! Changing a node's files, and seeing that the changes stay.

use crate::support::Cluster;

/// Adds, edits and removes files outside the directories of Kubernetes.
pub const CHANGE_FILES: &str = "set -e; mkdir /opt/mine; echo tool >/opt/mine/tool
    chown 12:34 /opt/mine/tool; chmod 750 /opt/mine/tool; ln -s /opt/mine/tool /usr/local/bin/tool
    echo '# mine' >>/etc/profile; rm /usr/bin/yes /etc/issue; ln -s profile /etc/issue";

#[track_caller]
pub fn assert_files_kept(cluster: &Cluster, node: &str) {
    let script = "set -e; cat /usr/local/bin/tool; stat -c '%u:%g %a' /opt/mine/tool
        tail -n 1 /etc/issue; test ! -e /usr/bin/yes";
    assert_eq!(cluster.on_node(node, script).ok(), "tool\n12:34 750\n# mine");
}

//! The files that kindrs keeps in every node, whatever its image.

use crate::node::Files;

pub(super) const CHECK: &str = "/kind/kindrs/check";
/// The kubelet does not start while this file exists.
pub(super) const HOLD: &str = "/kind/kindrs/hold";
/// The subnets that must not leave the nodes' network, one on a line.
pub(super) const SUBNETS: &str = "/kind/kindrs/subnets";
/// The pod subnets of the default network, one on a line. Absent with any other.
pub(super) const POD_SUBNETS: &str = "/kind/kindrs/pod-subnets";
/// The addresses for which the node's certificates were issued, one on a line.
pub(super) const ADDRESSES: &str = "/kind/kindrs/addresses";
pub(super) const CERTIFICATES_DIR: &str = "/kind/kindrs/certificates-dir";
/// Without its extension: the CA with which the node signs its kubelet's serving certificate.
pub(super) const SERVING_CA: &str = "/kind/kindrs/serving-ca";

const UNIT: &str = "/etc/systemd/system/kindrs-node.service";
const ANNOUNCE_UNIT: &str = "/etc/systemd/system/kindrs-announce.service";

/// Scripts and units. They hold no state, so a newer kindrs may write them again.
pub(super) fn support_files() -> Files {
    Files::new()
        .file(CHECK, 0o755, include_str!("../../templates/node/check"))
        .file("/kind/kindrs/lifecycle", 0o755, include_str!("../../templates/node/lifecycle"))
        .file(UNIT, 0o644, include_str!("../../templates/node/kindrs-node.service"))
        .symlink("/etc/systemd/system/multi-user.target.wants/kindrs-node.service", UNIT)
        .file("/kind/kindrs/announce", 0o755, include_str!("../../templates/node/announce"))
        .file(ANNOUNCE_UNIT, 0o644, include_str!("../../templates/node/kindrs-announce.service"))
        .symlink(
            "/etc/systemd/system/multi-user.target.wants/kindrs-announce.service",
            ANNOUNCE_UNIT,
        )
        .file(
            "/etc/systemd/system/kubelet.service.d/20-kindrs.conf",
            0o644,
            include_str!("../../templates/node/kubelet.conf"),
        )
}

pub(super) fn lines<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| format!("{item}\n")).collect()
}

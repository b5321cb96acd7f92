//! The files that a node's container gets before it starts, whatever its image.

use crate::base::error::{Hint, Result, eyre};
use crate::config::{ClusterSpec, ContainerdPatches};
use crate::node::{Files, Node};
use crate::pipeline::Events;
use crate::render::paths::{CHECK, CONTAINERD_CONFIG, LIFECYCLE, LIMITS, SPEC, STUBS};
use crate::render::{containerd, managed, registries};
use crate::state::stored;

const UNIT: &str = "/etc/systemd/system/kindrs-node.service";
const ANNOUNCE_UNIT: &str = "/etc/systemd/system/kindrs-announce.service";
const POD_RANGE_UNIT: &str = "/etc/systemd/system/kindrs-pod-range.service";

/// These are masked, since they would change settings that a node shares with its host. systemd clears
/// the host's `binfmt_misc` as it halts, if the node has that mounted.
const HOST_WIDE: [&str; 6] = [
    "/etc/systemd/system/systemd-binfmt.service",
    "/etc/systemd/system/proc-sys-fs-binfmt_misc.automount",
    "/etc/systemd/system/proc-sys-fs-binfmt_misc.mount",
    "/etc/sysctl.d/50-pid-max.conf",
    "/etc/sysctl.d/50-coredump.conf",
    "/etc/sysctl.d/99-protect-links.conf",
];

/// Scripts and units. They hold no state, so a newer kindrs may write them again.
pub fn support_files(node: &Node) -> Files {
    let files = Files::new()
        .file("/sbin/init", 0o755, include_str!("../../templates/node/init"))
        .file(CHECK, 0o755, include_str!("../../templates/node/check"))
        .file(LIFECYCLE, 0o755, include_str!("../../templates/node/lifecycle"))
        .file(UNIT, 0o644, include_str!("../../templates/node/kindrs-node.service"))
        .symlink("/etc/systemd/system/multi-user.target.wants/kindrs-node.service", UNIT)
        .file("/kind/kindrs/announce", 0o755, include_str!("../../templates/node/announce"))
        .file(ANNOUNCE_UNIT, 0o644, include_str!("../../templates/node/kindrs-announce.service"))
        .symlink(
            "/etc/systemd/system/multi-user.target.wants/kindrs-announce.service",
            ANNOUNCE_UNIT,
        )
        .file("/kind/kindrs/pod-range", 0o755, include_str!("../../templates/node/pod-range"))
        .file(POD_RANGE_UNIT, 0o644, include_str!("../../templates/node/kindrs-pod-range.service"))
        .symlink(
            "/etc/systemd/system/multi-user.target.wants/kindrs-pod-range.service",
            POD_RANGE_UNIT,
        )
        .file(
            "/kind/kindrs/shims/containerd-shim-runc-v2",
            0o755,
            include_str!("../../templates/node/shim"),
        )
        .file(
            "/etc/systemd/system/kubelet.service.d/20-kindrs.conf",
            0o644,
            include_str!("../../templates/node/kubelet.conf"),
        )
        .file(
            "/etc/systemd/system/containerd.service.d/20-kindrs.conf",
            0o644,
            include_str!("../../templates/node/containerd.conf"),
        )
        .file(
            "/etc/systemd/system/cri-containerd-.scope.d/20-kindrs.conf",
            0o644,
            include_str!("../../templates/node/container.conf"),
        )
        .file(
            // The last file wins, and an image may have its own.
            "/etc/systemd/journald.conf.d/zz-kindrs.conf",
            0o644,
            include_str!("../../templates/node/journald.conf"),
        )
        .file(format!("{STUBS}/systemctl"), 0o755, "#!/bin/sh\n");
    let files = HOST_WIDE.iter().fold(files, |files, path| files.symlink(path, "/dev/null"));
    if node.engine().facts().cgroup_v2 {
        return files;
    }
    let unit = include_str!("../../templates/node/kindrs-devices.service");
    files.file("/etc/systemd/system/kindrs-devices.service", 0o644, unit)
}

/// The support files, the spec, and what follows from that.
pub fn for_container(spec: &ClusterSpec, node: &Node) -> Result<Files> {
    let own = spec.get(node.name())?;
    let [millicores, bytes] =
        [own.resources.millicores, own.resources.memory_bytes].map(Option::unwrap_or_default);
    Ok(support_files(node)
        .file(SPEC, 0o600, stored::encode(spec)?)
        .file(LIMITS, 0o644, format!("{millicores} {bytes}\n"))
        .all(managed::files(spec, own)?))
}

/// The image's config of containerd. None if the user has mounted another.
pub async fn read_containerd_config(spec: &ClusterSpec, node: &Node) -> Result<Option<String>> {
    if spec.get(node.name())?.is_mounted(CONTAINERD_CONFIG) {
        return Ok(None);
    }
    node.read_from_image(CONTAINERD_CONFIG).await.map(Some)
}

/// Adds that config with the user's patches.
pub fn with_containerd_config(
    files: Files,
    spec: &ClusterSpec,
    original: Option<&str>,
    events: &Events,
) -> Result<Files> {
    let patches = &spec.containerd_patches;
    let logins = registries::guarded_logins(&spec.extras);
    let Some(original) = original else {
        if *patches == ContainerdPatches::default() && logins.is_empty() {
            return Ok(files);
        }
        return Err(eyre!(
            "{CONTAINERD_CONFIG} is mounted from the host, and a patch or the login of a registry with mirrors would change it"
        )
        .hint("move those settings into that file, or drop the mount"));
    };
    let configured = containerd::configure(original, patches)?;
    registries::check_containerd(spec, &configured.toml)?;
    configured.warnings.into_iter().for_each(|warning| events.warn(warning));
    let toml = containerd::with_logins(&configured.toml, &Default::default(), &logins)?;
    Ok(files.all(configured.files).file(CONTAINERD_CONFIG, 0o600, toml))
}

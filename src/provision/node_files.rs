//! The files that a node's container gets before it starts, whatever its image.

use crate::base::error::{Hint, Result, eyre};
use crate::config::{ClusterSpec, ContainerdPatches};
use crate::node::{Files, Node};
use crate::pipeline::Events;
use crate::render::paths::{CHECK, CONTAINERD_CONFIG, LIFECYCLE, LIMITS, SPEC};
use crate::render::{containerd, managed, registries};
use crate::state::stored;

/// Lists a node's file, with its mode and the template that it is a copy of.
macro_rules! template {
    ($path:expr, $mode:literal, $name:literal) => {
        ($path, $mode, include_str!(concat!("../../templates/node/", $name)))
    };
}

const SUPPORT_FILES: [(&str, u32, &str); 23] = [
    template!("/sbin/init", 0o755, "init"),
    template!(CHECK, 0o755, "check"),
    template!(LIFECYCLE, 0o755, "lifecycle"),
    template!("/kind/kindrs/lifecycle.d/address.sh", 0o644, "lifecycle.d/address.sh"),
    template!("/kind/kindrs/lifecycle.d/halt.sh", 0o644, "lifecycle.d/halt.sh"),
    template!("/kind/kindrs/lifecycle.d/host.sh", 0o644, "lifecycle.d/host.sh"),
    template!("/kind/kindrs/lifecycle.d/images.sh", 0o644, "lifecycle.d/images.sh"),
    template!("/kind/kindrs/lifecycle.d/kubelet.sh", 0o644, "lifecycle.d/kubelet.sh"),
    template!("/kind/kindrs/lifecycle.d/network.sh", 0o644, "lifecycle.d/network.sh"),
    template!("/kind/kindrs/lifecycle.d/system.sh", 0o644, "lifecycle.d/system.sh"),
    template!("/kind/kindrs/idle-timers", 0o755, "idle-timers"),
    template!("/kind/kindrs/own-processes.sh", 0o644, "../scripts/own-processes.sh"),
    template!("/kind/kindrs/pod-range", 0o755, "pod-range"),
    template!("/kind/kindrs/shims/containerd-shim-runc-v2", 0o755, "shim"),
    template!("/etc/systemd/system/kindrs-idle.service", 0o644, "kindrs-idle.service"),
    template!("/etc/systemd/system/kindrs-images.service", 0o644, "kindrs-images.service"),
    template!("/etc/systemd/system/kindrs-images.socket", 0o644, "kindrs-images.socket"),
    template!("/etc/systemd/system/kindrs-node.service", 0o644, "kindrs-node.service"),
    template!("/etc/systemd/system/kindrs-pod-range.service", 0o644, "kindrs-pod-range.service"),
    template!("/etc/systemd/system/kubelet.service.d/20-kindrs.conf", 0o644, "kubelet.conf"),
    template!("/etc/systemd/system/containerd.service.d/20-kindrs.conf", 0o644, "containerd.conf"),
    template!(
        "/etc/systemd/system/cri-containerd-.scope.d/20-kindrs.conf",
        0o644,
        "container.conf"
    ),
    // The last file wins, and an image may have its own.
    template!("/etc/systemd/journald.conf.d/zz-kindrs.conf", 0o644, "journald.conf"),
];

/// These files are masked, since they would change settings that a node shares with its host. systemd clears
/// the host's `binfmt_misc` as it halts, if the node has that mounted.
const HOST_WIDE: [&str; 6] = [
    "/etc/systemd/system/systemd-binfmt.service",
    "/etc/systemd/system/proc-sys-fs-binfmt_misc.automount",
    "/etc/systemd/system/proc-sys-fs-binfmt_misc.mount",
    "/etc/sysctl.d/50-pid-max.conf",
    "/etc/sysctl.d/50-coredump.conf",
    "/etc/sysctl.d/99-protect-links.conf",
];

/// Returns the scripts and units. They hold no state, so a newer kindrs may write them again.
pub fn support_files(node: &Node) -> Files {
    let copy = |files: Files, (path, mode, text)| files.file(path, mode, text);
    let files = SUPPORT_FILES.into_iter().fold(Files::new(), copy);
    let files = ["kindrs-node.service", "kindrs-pod-range.service"].into_iter().fold(files, enable);
    let files = HOST_WIDE.iter().fold(files, |files, path| files.symlink(path, "/dev/null"));
    let facts = node.engine().facts();
    let files = files.file("/kind/kindrs/in-vm", 0o644, if facts.in_vm { "yes\n" } else { "" });
    if facts.cgroup_v2 {
        return files;
    }
    let unit = include_str!("../../templates/node/kindrs-devices.service");
    files.file("/etc/systemd/system/kindrs-devices.service", 0o644, unit)
}

/// Has systemd start this unit at each boot.
pub fn enable(files: Files, unit: &str) -> Files {
    let link = format!("/etc/systemd/system/multi-user.target.wants/{unit}");
    files.symlink(link, format!("/etc/systemd/system/{unit}"))
}

/// Returns the support files, the spec, and what follows from that.
pub fn for_container(spec: &ClusterSpec, node: &Node) -> Result<Files> {
    let own = spec.get(node.name())?;
    let [millicores, bytes] =
        [own.resources.millicores, own.resources.memory_bytes].map(Option::unwrap_or_default);
    Ok(support_files(node)
        .file(SPEC, 0o600, stored::encode(spec)?)
        .file(LIMITS, 0o644, format!("{millicores} {bytes}\n"))
        .all(managed::files(spec, own)?))
}

/// Reads the image's config of containerd. Returns `None` if the user has mounted another.
pub async fn read_containerd_config(spec: &ClusterSpec, node: &Node) -> Result<Option<String>> {
    if spec.get(node.name())?.is_mounted(CONTAINERD_CONFIG) {
        return Ok(None);
    }
    node.read_from_image(CONTAINERD_CONFIG).await.map(Some)
}

/// Adds containerd's config with the user's patches.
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

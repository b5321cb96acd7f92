//! From an image to a booted node with a working container runtime.

use std::path::Path;

use futures::FutureExt;

use super::node_files::{self, CHECK, HOLD, POD_SUBNETS, SUBNETS};
use super::{Context, Task, containers, kubeadm, managed, prepare, probe, registries};
use crate::config::{ContainerdPatches, KubeProxyMode, NodeSpec, Role};
use crate::error::{Hint, Result, eyre};
use crate::node::{Files, Node};
use crate::pipeline::Selector;
use crate::state::{UNFINISHED, stored};
use crate::{containerd, deadline};

pub const CONTAINER: &str = "container";
pub const BOOT: &str = "boot";

pub(super) const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";

/// For a new cluster.
pub fn tasks() -> Vec<Task> {
    vec![containers().after(&[prepare::LOCK]), booting()]
}

pub(super) fn containers() -> Task {
    Task::on(Selector::Nodes, CONTAINER, "Starting containers", |cx, n| start(cx, n).boxed())
        .after(&[prepare::IMAGES, prepare::NETWORK])
}

pub(super) fn booting() -> Task {
    Task::on(Selector::Nodes, BOOT, "Booting nodes", |cx, n| boot(cx, n).boxed())
        .after_own(&[CONTAINER])
        .waits()
}

async fn start(cx: &Context, name: &str) -> Result<()> {
    let member = cx.member(name)?;
    let draft =
        containers::node(&cx.spec, cx.node_spec(name)?, member.image.get()?, &cx.placement()?);
    member.node.fill(draft.launch(cx, |node| furnish(cx, node)).await?);
    Ok(())
}

/// Whatever is written before the first start saves a restart of containerd or a reload of systemd.
async fn furnish(cx: &Context, node: Node) -> Result<()> {
    let effective = kubeadm::observe(cx, &node).await?;
    let subnets = effective.pod_subnets.iter().chain(&effective.service_subnets);
    let mut files = node_files::support_files()
        .file(SUBNETS, 0o644, node_files::lines(subnets))
        .file(UNFINISHED, 0o644, "unfinished\n")
        .file(stored::PATH, 0o600, stored::encode(&cx.spec)?);
    if !cx.spec.networking.disable_default_cni {
        files = files.file(POD_SUBNETS, 0o644, node_files::lines(&effective.pod_subnets));
    }
    if cx.node_spec(node.name())?.role == Role::Worker {
        files = files.file(HOLD, 0o644, "");
    }
    let files = managed::add_to(files, &cx.spec, cx.node_spec(node.name())?)?;
    node.write(&with_containerd_config(cx, &node, files).await?).await
}

pub(super) async fn with_containerd_config(
    cx: &Context,
    node: &Node,
    files: Files,
) -> Result<Files> {
    let patches = &cx.spec.containerd_patches;
    if is_mounted(cx.node_spec(node.name())?, CONTAINERD_CONFIG) {
        if *patches == ContainerdPatches::default() {
            return Ok(files);
        }
        return Err(eyre!(
            "{CONTAINERD_CONFIG} is mounted from the host, and patches would change it"
        )
        .hint("move the containerd patches into that file, or drop the mount"));
    }
    let original = read_from_image(node, CONTAINERD_CONFIG).await?;
    let configured = containerd::configure(&original, patches)?;
    registries::check_containerd(&cx.spec, &configured.toml)?;
    configured.warnings.into_iter().for_each(|warning| cx.events.warn(warning));
    Ok(files.file(CONTAINERD_CONFIG, 0o600, configured.toml))
}

/// Whether `path` in the node is really a file on the host.
pub(super) fn is_mounted(node: &NodeSpec, path: &str) -> bool {
    node.mounts.iter().any(|mount| Path::new(path).starts_with(&mount.container_path))
}

/// Reads a text file that every node image has.
pub(super) async fn read_from_image(node: &Node, path: &str) -> Result<String> {
    node.read_text(path).await?.ok_or_else(|| {
        eyre!("the image has no {path}, so it is not a node image")
            .hint("use a kindest/node image, or one from `kindrs build node-image`")
    })
}

/// Returns the names of the images that the node's containerd holds.
pub(super) async fn await_runtime(node: &Node) -> Result<Vec<String>> {
    // On cgroup v2, an earlier exec would land in the root cgroup and keep controllers from its children.
    let booted = |line: &str| {
        line.contains("detected cgroup v1")
            || (line.contains("Reached target") && line.contains("Multi-User System"))
    };
    node.engine().await_log_line(node.id(), booted, deadline::secs(90)).await?;
    let runtime = probe::until(node, &["runtime"]);
    let runtime = deadline::within(deadline::secs(60), "containerd", runtime);
    let images = probe::unless_crashing(&[node], probe::Suspects::Units, runtime).await?;
    Ok(images.lines().map(str::to_owned).collect())
}

pub(super) async fn boot(cx: &Context, name: &str) -> Result<()> {
    let node = cx.node(name)?;
    cx.member(name)?.preloaded.fill(await_runtime(node).await?);
    if cx.effective(name)?.proxy_mode == KubeProxyMode::Ipvs
        && node.command([CHECK, "ipvs"]).output().await?.code != 0
    {
        return Err(eyre!("kube-proxy's mode is ipvs, but the engine's kernel has no IPVS").hint(
            "run `modprobe ip_vs` on the engine's host, or set networking.kubeProxyMode to \
             iptables or nftables",
        ));
    }
    Ok(())
}

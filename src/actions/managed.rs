//! The files that follow from a spec: the user's own, and those for registries, limits and the like.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;

use super::{Context, api_proxy, nodes, registries, service_addresses};
use crate::config::{ClusterSpec, NodeSpec};
use crate::error::{Hint, Result, combine, eyre};
use crate::node::{Files, Node};

const CLOUD_CONFIG: &str = "/etc/kubernetes/cloud-config";
/// `lifecycle` adds these to the system's bundle, and `update-ca-certificates` would keep them there.
const TRUSTED: &str = "/usr/local/share/ca-certificates/kindrs.crt";
const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Millicores and bytes, where zero is no limit. `lifecycle` tells the kubelet.
const LIMITS: &str = "/kind/kindrs/limits";

/// By path, the mode and the content.
pub(super) type Wanted = BTreeMap<String, (u32, Vec<u8>)>;

/// What makes a running node take notice of a changed file.
const FOLLOW_UPS: [(&str, &[&str]); 5] = [
    (TRUSTED, &["/kind/kindrs/lifecycle", "trust"]),
    (TRUSTED, &["systemctl", "restart", "containerd"]),
    (registries::LOGINS, &["systemctl", "restart", "kubelet"]),
    (api_proxy::CONFIG, api_proxy::RELOAD),
    (service_addresses::FILE, service_addresses::RELOAD),
];

fn wanted(spec: &ClusterSpec, node: &NodeSpec) -> Result<Wanted> {
    let extras = &spec.extras;
    let mut wanted = registries::files(extras)?;
    wanted.extend(api_proxy::files(spec, node)?);
    if let Some(addresses) = service_addresses::file(spec) {
        wanted.insert(service_addresses::FILE.into(), (0o644, addresses.into()));
    }
    if let Some(config) =
        extras.cloud_provider.as_ref().and_then(|provider| provider.config.as_ref())
    {
        wanted.insert(CLOUD_CONFIG.into(), (0o600, config.bytes.clone()));
    }
    if !extras.trusted_cas.is_empty() {
        let bundle: String =
            extras.trusted_cas.iter().map(|ca| format!("{}\n", ca.text().trim())).collect();
        wanted.insert(TRUSTED.into(), (0o644, bundle.into()));
    }
    for file in extras.files.iter().filter(|file| file.node_selector.selects(node)) {
        if wanted.insert(file.path.clone(), (file.mode, file.content.bytes.clone())).is_some() {
            return Err(eyre!(
                "`files` has {}, which another field of the config writes too",
                file.path
            )
            .hint("keep only one of the two"));
        }
    }
    let bundle = (!extras.trusted_cas.is_empty()).then_some(BUNDLE);
    if let Some(path) =
        wanted.keys().map(String::as_str).chain(bundle).find(|path| nodes::is_mounted(node, path))
    {
        return Err(eyre!(
            "the config writes {path}, which {} has mounted from the host",
            node.name
        )
        .hint("drop that mount, or put the file in the mounted directory yourself"));
    }
    Ok(wanted)
}

/// Refuses files that would get in each other's way.
pub fn check(spec: &ClusterSpec) -> Result<()> {
    combine(spec.nodes.iter().filter_map(|node| wanted(spec, node).err()).take(1).collect())
}

/// For a container that has not started.
pub(super) fn add_to(files: Files, spec: &ClusterSpec, node: &NodeSpec) -> Result<Files> {
    let limits =
        [node.resources.millicores, node.resources.memory_bytes].map(Option::unwrap_or_default);
    let files = files.file(LIMITS, 0o644, format!("{} {}\n", limits[0], limits[1]));
    Ok(wanted(spec, node)?
        .into_iter()
        .fold(files, |files, (path, (mode, bytes))| files.file(path, mode, bytes)))
}

/// Takes the nodes that both have from the context's spec to `after`.
pub async fn converge(cx: &Context, after: &ClusterSpec) -> Result<()> {
    let one = async |old: &NodeSpec| {
        let Some(new) = after.node(&old.name) else { return Ok(()) };
        let (was, mut is) = (wanted(&cx.spec, old)?, wanted(after, new)?);
        let gone: BTreeSet<_> =
            was.keys().filter(|path| !is.contains_key(*path)).cloned().collect();
        is.retain(|path, file| was.get(path) != Some(file));
        if is.is_empty() && gone.is_empty() {
            return Ok(());
        }
        let node = cx.node(&old.name)?;
        if registries::all(&cx.spec.extras).is_empty() {
            registries::check_containerd(
                after,
                &nodes::read_from_image(node, nodes::CONTAINERD_CONFIG).await?,
            )?;
        }
        if cx.is_running(&old.name) {
            return update(node, is, gone).await;
        }
        node.write(
            &is.into_iter()
                .fold(Files::new(), |files, (path, (mode, bytes))| files.file(path, mode, bytes)),
        )
        .await
    };
    try_join_all(cx.spec.nodes.iter().map(one)).await.map(drop)
}

/// A reader sees a file's old content or its new, and never a part.
async fn update(node: &Node, changed: Wanted, gone: BTreeSet<String>) -> Result<()> {
    // The kubelet ignores manifests whose names begin with a dot.
    let draft = |path: &str| {
        path.rsplit_once('/').map(|(dir, name)| format!("{dir}/.{name}.kindrs")).unwrap_or_default()
    };
    let (mut files, mut moves) = (Files::new(), Vec::new());
    for (path, (mode, bytes)) in &changed {
        files = files.file(draft(path), *mode, bytes.clone());
        moves.extend([draft(path), path.clone()]);
    }
    node.write(&files).await?;
    let script = r#"while (($#)); do mv -fT -- "$1" "$2"; shift 2; done"#;
    node.command(["bash", "-ec", script, "move"]).args(moves).run().await?;
    if !gone.is_empty() {
        node.command(["rm", "-f", "--"]).args(&gone).run().await?;
    }
    for (_, command) in
        FOLLOW_UPS.iter().filter(|(path, _)| changed.contains_key(*path) || gone.contains(*path))
    {
        node.command(*command).run().await?;
    }
    Ok(())
}

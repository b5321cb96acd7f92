//! Taking the nodes of a running cluster from its stored spec to another.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use crate::addons::ports;
use crate::base::error::{Hint, Result, eyre};
use crate::base::script::script;
use crate::config::ClusterSpec;
use crate::node::{Files, Node};
use crate::pipeline::Task;
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::{Env, agent, node_files};
use crate::render::optional::METRICS_UNIT;
use crate::render::paths::{
    API_PROXY_CONFIG, CONTAINERD_CONFIG, LIFECYCLE, LOCALHOST_ZONE, REGISTRY_LOGINS,
    SERVICE_ADDRESSES, TRUSTED_CAS,
};
use crate::render::{FileSet, containerd, managed, marks, registries};

/// What makes a running node take notice of a changed file.
const FOLLOW_UPS: [(&str, &[&str]); 8] = [
    (CONTAINERD_CONFIG, &["systemctl", "restart", "containerd"]),
    (TRUSTED_CAS, &[LIFECYCLE, "trust"]),
    (TRUSTED_CAS, &["systemctl", "restart", "containerd"]),
    (REGISTRY_LOGINS, &["systemctl", "restart", "kubelet"]),
    (API_PROXY_CONFIG, &script!("reload-api-proxy")),
    (SERVICE_ADDRESSES, &switch("kindrs-announce")),
    (METRICS_UNIT, &switch("kindrs-metrics")),
    (LOCALHOST_ZONE, &switch("kindrs-localhost")),
];

const fn switch(unit: &str) -> [&str; 5] {
    let [shell, flag, text, name] = script!("switch-unit");
    [shell, flag, text, name, unit]
}

pub fn task<'a>() -> Task<'a> {
    Task::new("commit", "Updating labels, taints and files").within(600)
}

/// Gives nodes the labels, taints and files of `spec`, and then stores it.
pub async fn commit(existing: &Existing<'_>, spec: &ClusterSpec) -> Result<()> {
    let before = &existing.cluster.stored().await?;
    let one = async |machine: &KubeadmNode| {
        let (Some(old), Some(new)) = (before.node(machine.name()), spec.node(machine.name()))
        else {
            return Ok(());
        };
        let was = marks::of(before, old, &machine.version)?;
        let is = marks::of(spec, new, &machine.version)?;
        if was == is {
            return Ok(());
        }
        existing
            .api()
            .await?
            .edit_node(&machine.effective.node_name, |node| marks::patch(&was, &is, node))
            .await
    };
    try_join_all(existing.machines().iter().map(one)).await?;
    files(existing, before, spec).await?;
    store(existing.env, spec).await
}

/// Records the spec in every node, and points published ports at its nodes.
pub async fn store(env: &Env, spec: &ClusterSpec) -> Result<()> {
    let cluster = env.cluster().await?;
    cluster.store(spec).await?;
    ports::follow(&cluster, spec).await
}

/// Updates the managed files of the nodes that both specs have.
pub async fn files(
    existing: &Existing<'_>,
    before: &ClusterSpec,
    after: &ClusterSpec,
) -> Result<()> {
    let one = async |KubeadmNode { node, .. }: &KubeadmNode| {
        let (Some(old), Some(new)) = (before.node(node.name()), after.node(node.name())) else {
            return Ok(());
        };
        let was = managed::files(before, old)?;
        let mut is = managed::files(after, new)?;
        let mut gone: BTreeSet<_> =
            was.keys().filter(|path| !is.contains_key(*path)).cloned().collect();
        let had = registries::guarded_logins(&before.extras);
        let has = registries::guarded_logins(&after.extras);
        is.retain(|path, file| {
            was.get(path) != Some(file) || (path == REGISTRY_LOGINS && had != has)
        });
        if had != has {
            let toml = node_files::read_containerd_config(after, node).await?.ok_or_else(|| {
                eyre!("{CONTAINERD_CONFIG} is mounted from the host, and a login would change it")
                    .hint("put the login of the registry with mirrors into that file")
            })?;
            is.insert(
                CONTAINERD_CONFIG.into(),
                (0o600, containerd::with_logins(&toml, &had, &has)?.into()),
            );
            // An earlier kindrs gave the kubelet these logins too, and the kubelet's win.
            gone.extend((!is.contains_key(REGISTRY_LOGINS)).then(|| REGISTRY_LOGINS.to_owned()));
        }
        if is.is_empty() && gone.is_empty() {
            return Ok(());
        }
        if registries::all(&before.extras).is_empty() {
            registries::check_containerd(after, &node.read_from_image(CONTAINERD_CONFIG).await?)?;
        }
        if [SERVICE_ADDRESSES, METRICS_UNIT, LOCALHOST_ZONE].iter().any(|it| is.contains_key(*it)) {
            agent::install(after, node, agent::Past::None).await?;
        }
        if existing.is_running(node.name()) {
            update(node, is, gone).await
        } else {
            node.write(&Files::new().all(is)).await
        }
    };
    try_join_all(existing.machines().iter().map(one)).await.map(drop)
}

/// Replaces files atomically, removes others, and reloads the services that read them.
async fn update(node: &Node, changed: FileSet, gone: BTreeSet<String>) -> Result<()> {
    // The kubelet ignores manifests whose names begin with a dot.
    let draft = |path: &str| {
        path.rsplit_once('/').map(|(dir, name)| format!("{dir}/.{name}.kindrs")).unwrap_or_default()
    };
    let mut files = Files::new();
    let mut moves = Vec::new();
    for (path, (mode, bytes)) in &changed {
        files = files.file(draft(path), *mode, bytes.clone());
        moves.extend([draft(path), path.clone()]);
    }
    node.write(&files).await?;
    node.command(script!("move-files")).args(moves).run().await?;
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

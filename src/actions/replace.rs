//! Giving a node a new container, since a container's image, ports and mounts cannot change.
//!
//! The old container is renamed and kept until the new one has booted and got its restart policy. So
//! whatever cuts this short, `recover` finds one whole container.

use std::path::Path;

use futures::FutureExt;

use super::containers::{self, Draft};
use super::nodes::{self, CONTAINERD_CONFIG};
use super::{Context, Task, balancer, managed, node_files, power, prepare, release};
use crate::deadline;
use crate::engine::{Bind, Container, Engine, State};
use crate::error::{Result, WrapErr};
use crate::node::{Files, Node};
use crate::pipeline::Group;
use crate::pipeline::Selector::All;
use crate::state::{Cluster, REPLACED, STATE, labels, stored};

pub const REPLACE: &str = "replace";

/// Our image keeps its preloaded images outside the volume and links to them. Another image would
/// leave those links dangling.
const DETACH_FROM_IMAGE: &str = r#"set -euo pipefail
find /var/lib/containerd -maxdepth 4 -type l -lname '/usr/lib/kindrs/*' -print0 |
  while read -rd '' link; do
    rm -rf "$link.copy"
    cp --archive --no-target-directory "$(readlink "$link")" "$link.copy"
    rm "$link"
    mv "$link.copy" "$link"
  done"#;

pub fn tasks() -> Vec<Task> {
    vec![power::durability(), replacing()]
}

pub(super) fn replacing() -> Task {
    Task::on(All, REPLACE, "Replacing the container", |cx, n| replace(cx, n).boxed())
        .after(&[power::DURABLE])
        .deadline(deadline::secs(900))
}

async fn replace(cx: &Context, name: &str) -> Result<()> {
    let old_node = cx.node(name)?;
    let old = cx.engine.inspect(old_node.id()).await?;
    let other_image = cx.release.get().ok().map(|release| release.image.clone());
    let image = match &other_image {
        Some(image) => image.clone(),
        None => prepare::same_image(cx, &old).await?,
    };
    prepare::network(cx).await?;
    let is_node = cx.spec.node(name).is_some();
    let mut draft = match cx.spec.node(name) {
        Some(node) => containers::node(&cx.spec, node, &image, &cx.placement()?),
        None => containers::load_balancer(&cx.spec, &image, &cx.placement()?),
    };
    let balancer =
        cx.existing.iter().filter(|member| is_node && member.group == Group::LoadBalancer);
    let taken: Vec<_> =
        balancer.flat_map(|m| &m.container.ports).filter_map(|p| p.host_port).collect();
    draft.keep_ports(&old, &taken);
    take_over_volume(&mut draft, &old);
    if other_image.is_some() {
        old_node
            .command(["bash", "-c", DETACH_FROM_IMAGE])
            .deadline(deadline::secs(600))
            .run()
            .await?;
    }

    cx.engine.stop(&old.id, deadline::secs(30)).await?;
    cx.engine.rename(&old.id, &format!("{name}{REPLACED}")).await?;
    let furnish = async |new: Node| {
        if !is_node {
            return new
                .write(&Files::new().file(
                    balancer::CONFIG_PATH,
                    0o644,
                    balancer::config(&cx.spec)?,
                ))
                .await;
        }
        let mut files =
            node_files::support_files().file(stored::PATH, 0o600, stored::encode(&cx.spec)?);
        files = managed::add_to(files, &cx.spec, cx.node_spec(name)?)?;
        // What a new image brings wins over what the old one brought.
        let theirs =
            if other_image.is_some() { new.paths(&STATE).await? } else { Default::default() };
        if other_image.is_some()
            || old.mounts.keys().any(|m| Path::new(CONTAINERD_CONFIG).starts_with(m))
        {
            files = nodes::with_containerd_config(cx, &new, files).await?;
        }
        if other_image.is_some() {
            files = release::adopt_config(old_node, files).await?;
        }
        carry(&old, old_node, &new, &STATE, |path| !theirs.contains(path)).await?;
        new.write(&files).await
    };
    let new = draft.launch(cx, furnish).await?;
    if is_node {
        nodes::await_runtime(&new).await?;
    }
    cx.engine.keep_running(new.id()).await?;
    cx.engine.remove(&old.id).await
}

/// The engine removes a volume with its container only if nobody asked for it by name. Taking over all
/// of the old container's mounts keeps it so, but cannot leave one out.
fn take_over_volume(draft: &mut Draft, old: &Container) {
    let Some(Some(volume)) = old.mounts.get("/var") else { return };
    let new = &mut draft.container;
    new.volumes.retain(|path| path != "/var");
    let stays =
        |path: &String| new.binds.iter().any(|bind| Path::new(&bind.container) == Path::new(path));
    let mut from_host = old.mounts.iter().filter(|(_, volume)| volume.is_none());
    if from_host.all(|(path, _)| stays(path) || path == "/dev/mapper") {
        new.mounts_from = Some(old.id.clone());
    } else {
        new.binds.push(Bind {
            host: volume.clone(),
            container: "/var".into(),
            options: vec!["nocopy".into()],
        });
    }
    if new.mounts_from.is_none() || old.labels.contains_key(labels::VOLUME) {
        new.labels.insert(labels::VOLUME.to_owned(), volume.clone());
    }
}

/// Copies between containers, but never from or to the host's files.
async fn carry(
    source: &Container,
    from: &Node,
    to: &Node,
    roots: &[&str],
    keep: impl Fn(&Path) -> bool,
) -> Result<()> {
    let target = to.engine().inspect(to.id()).await?;
    let mounts: Vec<_> = source.mounts.keys().chain(target.mounts.keys()).collect();
    from.carry_to(to, roots, |path| keep(path) && !mounts.iter().any(|m| path.starts_with(m))).await
}

/// Ends each replacement that was cut short, one way or the other. The node is left stopped if it
/// has to go back.
pub async fn recover(engine: &Engine, cluster: &Cluster) -> Result<()> {
    for old in &cluster.replaced {
        let name = old.name().trim_end_matches(REPLACED);
        let restore = async {
            if let Some(new) = cluster.member(name) {
                if new.container.keeps_running {
                    return engine.remove(&old.container.id).await;
                }
                if new.container.state != State::Created && new.is_node() {
                    // It may have moved the node to another address, also in the volume that both share.
                    engine.stop(&new.container.id, deadline::secs(5)).await?;
                    let records = [
                        "/etc/kubernetes",
                        "/kind/kubeadm.conf",
                        "/kind/old-ipv4",
                        "/kind/old-ipv6",
                        node_files::ADDRESSES,
                    ];
                    carry(&new.container, &new.node, &old.node, &records, |_| true).await?;
                }
                engine.remove(&new.container.id).await?;
            }
            engine.rename(&old.container.id, name).await
        };
        restore.await.wrap_err_with(|| format!("cannot restore the container of {name}"))?;
    }
    Ok(())
}

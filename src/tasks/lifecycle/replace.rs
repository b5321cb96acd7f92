//! Giving a node a new container, since a container's image, ports and mounts cannot change.
//!
//! The old container is renamed and kept until the new one has booted and got its restart policy. So
//! whatever cuts this short, the next command finds one whole container.

use std::path::Path;

use super::release::{self, Release};
use crate::config::ClusterSpec;
use crate::deadline;
use crate::engine::{Bind, Container};
use crate::error::{Result, WrapErr, eyre};
use crate::node::{Files, Node};
use crate::render::paths::{ADDRESSES, CONFIG, CONTAINERD_CONFIG, MANIFESTS, SHARED, STATE};
use crate::script::script;
use crate::state::{Cluster, Group, HostSettings, Member, REPLACED, labels};
use crate::tasks::common::containers::{self, Draft, Placement};
use crate::tasks::common::machine::Machine;
use crate::tasks::common::{balancer, commit, node_files, probe};
use crate::tasks::env::Env;
use crate::tasks::ids::TaskId::Replace;

/// With a `release`, the new container has its image.
pub async fn replace(
    env: &Env,
    spec: &ClusterSpec,
    name: &str,
    release: Option<&Release>,
) -> Result<()> {
    let cluster = env.cluster().await?;
    if spec.has_load_balancer() && !cluster.stored().await?.has_load_balancer() {
        env.events().notice("The control plane restarts, to give its port to a load balancer.");
    }
    env.each(Replace, &[name], async |name| {
        swap(env, &cluster, spec, cluster.get(name)?, release).await
    })
    .await
}

async fn swap(
    env: &Env,
    cluster: &Cluster,
    spec: &ClusterSpec,
    old: &Member,
    release: Option<&Release>,
) -> Result<()> {
    let (engine, name, host) =
        (old.node.engine(), old.name(), &HostSettings::of(&cluster.control_plane()?.container));
    let image = match release {
        Some(release) => release.image_on(engine, &env.progress(Replace)).await?,
        None => containers::same_image(engine, &old.container).await?,
    };
    let subnets = &containers::network(env, spec, host).await?.subnets;
    let mut draft =
        containers::named(spec, name, &image, &Placement { host, subnets, run: &env.run });
    let balancer = cluster.group(Group::LoadBalancer).filter(|_| old.is_node());
    let taken: Vec<_> =
        balancer.flat_map(|m| &m.container.ports).filter_map(|p| p.host_port).collect();
    draft.keep_ports(&old.container, &taken);
    take_over_volume(&mut draft, &old.container);
    if draft.container.mounts_from.is_none() {
        draft.container.binds.extend(old.prepared());
    } else {
        draft.container.volume_mounts.retain(|mount| mount.path != SHARED);
    }
    if release.is_some() {
        old.node.command(script!("detach-from-image")).deadline(deadline::secs(600)).run().await?;
    }

    super::shutdown::end_pods(env, &[old]).await.halt(old).await?;
    engine.rename(old.node.id(), &format!("{name}{REPLACED}")).await?;
    let fill = async |new: &Node| match old.is_node() {
        true => fill(env, spec, old, new, release.is_some()).await,
        false => balancer::configure(new, spec).await,
    };
    let new = draft.launch(engine, fill).await?;
    if old.is_node() {
        probe::await_boot(&new).await?;
        probe::images(&new).await?;
    }
    engine.keep_running(new.id()).await?;
    commit::store(env, spec).await?;
    engine.remove(old.node.id()).await
}

async fn fill(
    env: &Env,
    spec: &ClusterSpec,
    old: &Member,
    new: &Node,
    has_other_image: bool,
) -> Result<()> {
    let mut files = node_files::for_container(spec, new)?;
    // What a new image brings wins over what the old one brought.
    let theirs = if has_other_image { new.paths(&STATE).await? } else { Default::default() };
    if has_other_image
        || old.container.mounts.keys().any(|m| Path::new(CONTAINERD_CONFIG).starts_with(m))
    {
        let config = node_files::read_containerd_config(spec, new).await?;
        files = node_files::with_containerd_config(files, spec, config.as_deref(), env.events())?;
    }
    if has_other_image {
        files = release::adopt_config(&old.node, files).await?;
    }
    carry(old, new, &STATE, |path| !theirs.contains(path)).await?;
    if spec.has_load_balancer() && old.group == Group::ControlPlane {
        files = with_elections(files, &Machine::read(spec, new).await?).await?;
    }
    new.write(&files).await
}

/// For a control plane that is no longer the only one.
async fn with_elections(mut files: Files, machine: &Machine) -> Result<Files> {
    for flag in &machine.effective.sole_flags {
        let path = format!("{MANIFESTS}/{}.yaml", flag.component);
        let Some(manifest) = machine.node.read_text(&path).await? else { continue };
        let edited = flag.removed_from(&manifest);
        if edited != manifest {
            files = files.file(path, 0o600, edited);
        }
    }
    Ok(files)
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
    from: &Member,
    to: &Node,
    roots: &[&str],
    keep: impl Fn(&Path) -> bool,
) -> Result<()> {
    let target = to.engine().inspect(to.id()).await?;
    let mounts: Vec<_> = from.container.mounts.keys().chain(target.mounts.keys()).collect();
    from.node
        .carry_to(to, roots, |path| keep(path) && !mounts.iter().any(|m| path.starts_with(m)))
        .await
}

fn old_container<'a>(cluster: &'a Cluster, name: &str) -> Result<&'a Member> {
    let old = cluster.replaced.iter().find(|old| old.name().strip_suffix(REPLACED) == Some(name));
    old.ok_or_else(|| eyre!("the old container of {name} is gone"))
}

/// Ends a replacement whose new container has taken over.
pub async fn keep(env: &Env, name: &str) -> Result<()> {
    let cluster = env.cluster().await?;
    commit::store(env, &cluster.stored().await?).await?;
    let old = &old_container(&cluster, name)?.node;
    old.engine().remove(old.id()).await
}

/// Goes back to the old container, which is left stopped.
pub async fn undo(env: &Env, name: &str) -> Result<()> {
    let cluster = env.cluster().await?;
    let undo = async {
        let old = old_container(&cluster, name)?;
        let engine = old.node.engine();
        if let Some(new) = cluster.member(name) {
            if !new.never_started() && new.is_node() {
                // It may have moved the node to another address, also in the volume that both share.
                engine.stop(new.node.id(), deadline::secs(5)).await?;
                let records =
                    ["/etc/kubernetes", CONFIG, "/kind/old-ipv4", "/kind/old-ipv6", ADDRESSES];
                carry(new, &old.node, &records, |_| true).await?;
            }
            engine.remove(new.node.id()).await?;
        }
        engine.rename(old.node.id(), name).await
    };
    undo.await.wrap_err_with(|| format!("cannot restore the container of {name}"))
}

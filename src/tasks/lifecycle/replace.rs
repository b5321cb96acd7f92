//! Giving a node a new container, since a container's image, ports and mounts cannot change.
//!
//! The old container is renamed and kept until the new one has booted and got its restart policy. So
//! whatever cuts this short, the next command finds one whole container.

pub mod merge;

use std::collections::BTreeSet;
use std::path::Path;

use self::merge::Merge;
use super::release::{self, Release};
use crate::base::deadline;
use crate::base::error::{Hint, Result, WrapErr, eyre};
use crate::base::script::script;
use crate::config::ClusterSpec;
use crate::engine::{Bind, Container, Engine};
use crate::node::{Files, Node, is_made_anew};
use crate::pipeline::Task;
use crate::provision::containers::{self, Draft};
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::launch::{Contents, Site};
use crate::provision::{Env, agent, balancer, node_files, probe};
use crate::render::managed;
use crate::render::paths::{ADDRESSES, CONFIG, CONTAINERD_CONFIG, MANIFESTS, SHARED, STATE};
use crate::state::{Cluster, Group, HostSettings, Member, REPLACED, labels};
use crate::tasks::commit;

/// Replaces a node's container. With a `release`, the new one has that image.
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
    let task = Task::new("replace", "Replacing the container").unbounded();
    env.each(task, [name], async |name| {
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
    let engine = old.node.engine();
    let name = old.name();
    let image = match release {
        Some(release) => release.image_on(engine, &env.progress()).await?,
        None => containers::same_image(engine, &old.container).await?,
    };
    let site = Site::open(env, spec, HostSettings::of(&cluster.control_plane()?.container)).await?;
    check_new_mounts(spec, old).await?;
    let merge = match release {
        Some(release) => Some(Merge::find(spec, old, &release.source).await?),
        None => None,
    };
    Merge::check(merge.as_slice())?;
    if release.is_some() {
        old.node.command(script!("detach-from-image")).deadline(deadline::secs(600)).run().await?;
    }

    super::shutdown::end_pods(env, &[old]).await.halt(old).await?;
    engine.rename(old.node.id(), &format!("{name}{REPLACED}")).await?;
    let new = site.launch(name, &image, &Successor { env, cluster, spec, old, merge }).await?;
    if old.is_node() {
        probe::await_boot(&new).await?;
        probe::images(&new).await?;
    }
    engine.keep_running(new.id()).await?;
    commit::store(env, spec).await?;
    engine.remove(old.node.id()).await
}

/// The contents of a container that takes the place of another.
struct Successor<'a> {
    env: &'a Env,
    cluster: &'a Cluster,
    spec: &'a ClusterSpec,
    old: &'a Member,
    merge: Option<Merge>,
}

impl Contents for Successor<'_> {
    type Filled = Node;

    fn edit_container(&self, _: &Engine, draft: &mut Draft) {
        let Self { cluster, old, .. } = self;
        let balancer = cluster.group(Group::LoadBalancer).filter(|_| old.is_node());
        let ports = balancer.flat_map(|member| &member.container.ports);
        draft.keep_ports(&old.container, &Vec::from_iter(ports.filter_map(|port| port.host_port)));
        take_over_volume(draft, &old.container);
        if draft.container.mounts_from.is_none() {
            draft.container.binds.extend(old.prepared());
        } else {
            draft.container.volume_mounts.retain(|mount| mount.path != SHARED);
        }
    }

    async fn fill(&self, new: &Node) -> Result<Node> {
        match self.old.is_node() {
            true => fill(self.env, self.spec, self.old, new, self.merge.as_ref()).await?,
            false => balancer::configure(new, self.spec).await?,
        }
        Ok(new.clone())
    }
}

/// Refuses a mount in the place of the node's own files, as the new container could not get those.
async fn check_new_mounts(spec: &ClusterSpec, old: &Member) -> Result<()> {
    let Some(node) = spec.node(old.name()) else { return Ok(()) };
    let had = &old.container.mounts;
    let is_new = |path: &Path| !had.keys().any(|mount| Path::new(mount) == path);
    if !node.mounts.iter().any(|mount| is_new(Path::new(&mount.container_path))) {
        return Ok(());
    }
    let mut skipped = merge::support_paths(&old.node);
    skipped.extend(managed::files(spec, node)?.into_keys());
    // Mounts take the place of these on purpose, as for containerd's config or a CNI's plugins.
    skipped.extend(STATE.iter().chain(&["/usr/libexec/kubernetes"]).map(|path| (*path).to_owned()));
    let written = old.node.changes(had.keys().chain(&skipped)).await?.written;
    let paths = written.iter().map(|path| path.display().to_string());
    let mut hidden: Vec<_> = paths.filter(|path| node.is_mounted(path)).collect();
    if hidden.is_empty() {
        return Ok(());
    }
    if hidden.len() > 20 {
        let rest = hidden.split_off(20).len();
        hidden.push(format!("and {rest} more"));
    }
    Err(eyre!("a new mount would take the place of its own files:\n- {}", hidden.join("\n- "))
        .hint("copy them out with `docker cp`, and remove them from the node"))
}

/// Writes the new container's files. With a `merge`, the new container has another image.
async fn fill(
    env: &Env,
    spec: &ClusterSpec,
    old: &Member,
    new: &Node,
    merge: Option<&Merge>,
) -> Result<()> {
    // The node has the config's files already, and may have edited them.
    let configured: BTreeSet<_> = spec.extras.files.iter().map(|it| Path::new(&it.path)).collect();
    let is_due = |path: &Path| !configured.contains(path) || is_made_anew(path);
    let mut files = node_files::for_container(spec, new)?.filter(is_due);
    let has_other_image = merge.is_some();
    if has_other_image
        || old.container.mounts.keys().any(|m| Path::new(CONTAINERD_CONFIG).starts_with(m))
    {
        let config = node_files::read_containerd_config(spec, new).await?;
        files = node_files::with_containerd_config(files, spec, config.as_deref(), env.events())?;
    }
    if has_other_image {
        files = release::adopt_config(&old.node, files).await?;
    }
    if let Some(config) = merge.and_then(|merge| merge.containerd.as_deref()) {
        files = files.file(CONTAINERD_CONFIG, 0o600, config);
    }
    let mounts = new.engine().inspect(new.id()).await?.mounts;
    let support = merge::support_paths(new);
    let skipped = old.container.mounts.keys().chain(mounts.keys()).chain(&support);
    let is_kept = |path: &Path| merge.is_none_or(|merge| !merge.theirs.contains(path));
    new.unpack(old.node.pack_own(skipped, is_kept).await?).await?;
    if spec.has_load_balancer() && old.group == Group::ControlPlane {
        files = with_elections(files, &KubeadmNode::read(spec, new).await?).await?;
    }
    new.write(&files).await?;
    agent::install(spec, new, agent::Past::Inherited).await
}

/// Turns leader election back on for a control plane that is no longer the only one.
async fn with_elections(mut files: Files, machine: &KubeadmNode) -> Result<Files> {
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
async fn carry(from: &Member, to: &Node, roots: &[&str]) -> Result<()> {
    let target = to.engine().inspect(to.id()).await?;
    let mounts: Vec<_> = from.container.mounts.keys().chain(target.mounts.keys()).collect();
    from.node.carry_to(to, roots, |path| !mounts.iter().any(|m| path.starts_with(m))).await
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
                carry(new, &old.node, &records).await?;
            }
            engine.remove(new.node.id()).await?;
        }
        engine.rename(old.node.id(), name).await
    };
    undo.await.wrap_err_with(|| format!("cannot restore the container of {name}"))
}

//! Unpacks a node image's preloaded images once, for all nodes.
//!
//! An official image has them packed under `/var`, which the engine copies for each node, and which
//! each node then unpacks. With this, a node starts from a small `/var` that links into one volume. It
//! relies on containerd's directories; see
//! <https://github.com/containerd/containerd/blob/v2.1.5/plugins/snapshots/overlay/overlay.go>.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::try_join_all;

use super::cache::{self, Kind};
use super::speedup::{About, Speedup};
use crate::base::error::{self, Hint, Result, eyre, message};
use crate::base::script::script;
use crate::base::wait::{self, Check};
use crate::base::{deadline, verbose};
use crate::config::NodeSpec;
use crate::engine::{ContainerSpec, Engine, Image, NameInUse, Privileges, VolumeMount};
use crate::image;
use crate::node::{Helper, Node};
use crate::pipeline::Handoff;
use crate::provision::containers::Draft;
use crate::provision::extension::Extension;
use crate::provision::images::Located;
use crate::provision::new_nodes::{NewNodes, NodeTask};
use crate::render::paths::PREPARED;
use crate::state::labels;
use crate::tasks::create::nodes::Groundwork;

pub const ABOUT: About = About { name: "prepared-images", checked: None };

/// The version of the volume's layout.
const FORMAT: u32 = 1;
const PREPARE_SECS: u64 = 1200;

#[derive(Default)]
pub struct PreparedImages(Handoff<Vec<Candidate>>);

/// An image that is worth preparing.
struct Candidate {
    engine: Engine,
    image: Image,
    name: String,
    /// The nodes that can use the prepared form.
    nodes: Vec<String>,
    /// The prepared form, if the cache has it.
    prepared: Option<Prepared>,
}

impl PreparedImages {
    fn of(&self, node: &str) -> Option<&Prepared> {
        let mut all = self.0.get().ok()?.iter();
        all.find(|one| one.nodes.iter().any(|name| name == node))?.prepared.as_ref()
    }

    async fn look_up(&self, new: &NewNodes<'_>) -> Result<()> {
        let one = async |Located { engine, name, nodes }: &Located| {
            let Some(image) = is_worth_preparing(engine, name).await? else { return Ok(None) };
            let prepared = Prepared::open(engine, &image, name, Some(&new.env.run)).await.unwrap_or_else(|error| {
                tracing::debug!(target: verbose::STEPS, "cannot use the cache: {}", message(&error));
                None
            });
            let mut nodes = nodes.clone();
            nodes.retain(|node| new.spec.node(node).is_some_and(Prepared::suits));
            Result::<_>::Ok(Some(Candidate {
                engine: engine.clone(),
                image,
                name: name.clone(),
                nodes,
                prepared,
            }))
        };
        let found = try_join_all(new.images.get()?.iter().map(one)).await?;
        self.0.put(found.into_iter().flatten().collect());
        Ok(())
    }

    /// Has the engines prepare the images that the cache lacked, once the user's first pods have started.
    async fn fill_cache(&self) -> Result<()> {
        for Candidate { engine, image, name, prepared, .. } in self.0.get()? {
            if let Some(prepared) = prepared {
                prepared.release().await;
            } else if let Err(error) =
                start_preparing(engine, image, name, Duration::from_secs(3)).await
            {
                tracing::debug!(target: verbose::STEPS, "cannot prepare {name}: {}", message(&error));
            }
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Extension for PreparedImages {
    fn edit_container(&self, _: &Engine, draft: &mut Draft) {
        if let Some(prepared) = self.of(&draft.container.name) {
            prepared.attach(&mut draft.container);
        }
    }

    async fn fill_first(&self, node: &Node) -> Result<()> {
        let Some(prepared) = self.of(node.name()) else { return Ok(()) };
        ABOUT.log_use(node.name());
        // The node's own mount keeps the volume from now on.
        tokio::spawn(prepared.release());
        prepared.fill(node).await
    }
}

impl Speedup for PreparedImages {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn groundwork(&self, groundwork: Groundwork) -> Vec<NodeTask<'_>> {
        let task = NodeTask::new("cache", "Checking the cache")
            .after(groundwork.images)
            .before(groundwork.done);
        vec![task.run(async |new, _| self.look_up(new).await)]
    }

    fn last_tasks(&self) -> Vec<NodeTask<'_>> {
        vec![
            NodeTask::new("fill-cache", "Filling the cache")
                .run(async |_, _| self.fill_cache().await),
        ]
    }
}

struct Prepared {
    mount: VolumeMount,
    /// A gzipped tar archive.
    var: Bytes,
    /// Keeps the volume from being removed until a node has it.
    guard: Helper,
}

fn key(image: &Image) -> String {
    format!("{FORMAT}/{}", image.id)
}

/// No cluster has this name, so `prune` removes one that was never started.
fn helper_labels() -> BTreeMap<String, String> {
    [(labels::HELPER.to_owned(), "kindrs_cache".to_owned())].into()
}

/// The mount carries the volume's labels, in case the engine has to make it.
fn mount(volume: &str, image: &Image, name: &str) -> VolumeMount {
    VolumeMount {
        name: Some(volume.to_owned()),
        path: format!("{PREPARED}{volume}"),
        read_only: true,
        labels: [
            (labels::PREPARED.into(), key(image)),
            (labels::PREPARED_NAME.into(), name.into()),
        ]
        .into(),
    }
}

/// Returns the image, unless it is one of ours, which come prepared. Podman and rootless engines are left
/// out, as this is untested on them.
pub async fn is_worth_preparing(engine: &Engine, name: &str) -> Result<Option<Image>> {
    if engine.facts().podman || engine.facts().rootless {
        return Ok(None);
    }
    Ok(engine.inspect_image(name).await?.filter(|found| !image::is_ours(&found.labels)))
}

impl Prepared {
    /// An entry that is damaged or unfinished is a miss, and is removed unless it is in use. A rollback
    /// of the command `run` takes the guard with it.
    async fn open(
        engine: &Engine,
        image: &Image,
        name: &str,
        run: Option<&str>,
    ) -> Result<Option<Self>> {
        let entries = cache::list(engine, Kind::Prepared, &[]).await?;
        let mut labels = helper_labels();
        labels.extend(run.map(|run| (labels::RUN.to_owned(), run.to_owned())));
        for entry in entries.iter().filter(|entry| entry.key == key(image)) {
            let mount = mount(&entry.volume, image, name);
            let spec = ContainerSpec {
                name: format!("kindrs-cache-check-{:08x}", rand::random::<u32>()),
                image: image.id.clone(),
                labels: labels.clone(),
                entrypoint: Some(vec!["cat".into()]),
                volume_mounts: vec![mount.clone()],
                ..ContainerSpec::default()
            };
            let guard = Helper::start(engine, &spec).await?;
            let mut var = Vec::new();
            match guard
                .node
                .command(script!("open-prepared"))
                .args([&mount.path])
                .stream_to(&mut var)
                .await
            {
                Ok(()) => return Ok(Some(Self { mount, var: var.into(), guard })),
                Err(error) => {
                    tracing::debug!(target: verbose::STEPS, "{} is not whole: {}", entry.volume, message(&error));
                    guard.remove().await?;
                    engine.remove_volume(&entry.volume).await?;
                }
            }
        }
        Ok(None)
    }

    /// Filling `/var` must not write into what the user has mounted there.
    fn suits(node: &NodeSpec) -> bool {
        !node
            .mounts
            .iter()
            .any(|mount| std::path::Path::new(&mount.container_path).starts_with("/var"))
    }

    /// Gives a node's container the volume, and a `/var` that the engine leaves empty.
    fn attach(&self, container: &mut ContainerSpec) {
        container.leave_empty("/var");
        container.volume_mounts.push(self.mount.clone());
    }

    async fn fill(&self, node: &Node) -> Result<()> {
        node.engine().upload(node.id(), "/", futures::stream::iter([Ok(self.var.clone())])).await
    }

    /// If this fails, the guard still ends with the process.
    fn release(&self) -> impl Future<Output = ()> + use<> {
        let guard = self.guard.clone();
        async move { drop(guard.remove().await) }
    }
}

async fn is_cached(engine: &Engine, image: &Image, name: &str) -> Result<bool> {
    let Some(prepared) = Prepared::open(engine, image, name, None).await? else { return Ok(false) };
    prepared.guard.remove().await.map(|()| true)
}

/// Unless the cache has the image by now, starts a container that prepares it after `delay` and then
/// removes itself. Returns that container's name, which keeps a second one from doing the same.
async fn start_preparing(
    engine: &Engine,
    image: &Image,
    name: &str,
    delay: Duration,
) -> Result<Option<String>> {
    if is_cached(engine, image, name).await? {
        return Ok(None);
    }
    let id: String = image.id.trim_start_matches("sha256:").chars().take(12).collect();
    let mount = VolumeMount { read_only: false, ..mount(&cache::volume_name(&id), image, name) };
    let limit = ["timeout".to_owned(), deadline::secs(PREPARE_SECS).as_secs().to_string()];
    let arguments = [mount.path.clone(), delay.as_secs().to_string()];
    let spec = ContainerSpec {
        name: format!("kindrs-cache-prepare-{id}"),
        image: image.id.clone(),
        entrypoint: Some(
            [&limit[..], &script!("prepare-image").map(String::from), &arguments].concat(),
        ),
        labels: helper_labels(),
        privileges: Privileges::Node,
        volume_mounts: vec![mount],
        in_background: true,
        ..ContainerSpec::default()
    };
    match engine.create_container(&spec).await {
        // Whoever made that one may have been killed before starting it. It may also have just ended.
        Err(error) if error::is::<NameInUse>(&error) => drop(engine.start(&spec.name).await),
        created => engine.start(&created?).await?,
    }
    cache::trim(engine, Kind::Prepared).await.map(|()| Some(spec.name))
}

/// Returns once the cache has the image.
pub async fn prepare(engine: &Engine, image: &Image, name: &str) -> Result<()> {
    let Some(container) = start_preparing(engine, image, name, Duration::ZERO).await? else {
        return Ok(());
    };
    let has_ended = async || {
        Ok(match engine.find(&container).await? {
            Some(_) => Check::NotYet("it is still at work".to_owned()),
            None => Check::Done(()),
        })
    };
    wait::until(&container, deadline::secs(PREPARE_SECS), Duration::from_millis(200), has_ended)
        .await?;
    if is_cached(engine, image, name).await? {
        return Ok(());
    }
    Err(eyre!("cannot prepare {name}").hint(
        "it has to be a node image with at most 32 MiB in /var beside its preloaded images, and \
         the engine's disk needs room for those, unpacked",
    ))
}

//! The node image that an upgrade moves to, opened up so that running nodes can take from it.

use futures::future::try_join_all;

use crate::base::error::{Hint, Result, WrapErr, eyre, with_cleanup};
use crate::base::script::script;
use crate::config::ClusterSpec;
use crate::engine::{ContainerSpec, Engine, Held};
use crate::image;
use crate::node::{Files, Node};
use crate::plan::upgrade::Target;
use crate::render::components;
use crate::render::kubeadm::tag_among;
use crate::render::paths::{BOOTSTRAP, CONFIG, next};
use crate::state::labels;

/// Where nodes keep the next kubeadm: off the path, and outside their state.
const KUBEADM_DIR: &str = "/usr/local/lib";
pub(super) const KUBEADM: &str = "/usr/local/lib/kubeadm";

pub struct Release {
    pub target: Target,
    /// The names of its preloaded images.
    pub(super) preloaded: Vec<String>,
    pub(super) source: Node,
    held: Held,
}

impl Release {
    pub async fn open(
        own: &Engine,
        spec: &ClusterSpec,
        image: &str,
        progress: &image::Progress,
    ) -> Result<Self> {
        let cluster = spec.name.as_str();
        let (engine, image) = image::find_node(own, spec, Some(image), progress).await?;
        let image_id = match spec.spans_engines() {
            true => id_on_all(own, spec, &engine, &image, progress).await?,
            false => id_of(&engine, &image).await?,
        };
        let spec = ContainerSpec {
            name: format!("{cluster}_upgrade-{:08x}", rand::random::<u32>()),
            image: image.clone(),
            labels: [(labels::HELPER.to_owned(), cluster.to_owned())].into(),
            entrypoint: Some(script!("serve-images").map(String::from).into()),
            ..ContainerSpec::default()
        };
        let held = engine.hold(&spec).await?;
        let source = Node::new(engine.clone(), held.id.clone(), image.clone());
        let read = async {
            let version = source.version().await?;
            engine.start(&held.id).await?;
            let listed = source.command(script!("list-served-images")).run().await?;
            let named = listed.lines().filter(|name| !name.starts_with("sha256:"));
            Result::<_>::Ok((version, named.map(str::to_owned).collect::<Vec<_>>()))
        };
        match read.await.wrap_err_with(|| format!("cannot read the image {image}")) {
            Ok((version, preloaded)) => {
                let target =
                    Target { image, image_id, version, etcd_tag: tag_among(&preloaded, "etcd") };
                Ok(Self { target, preloaded, source, held })
            }
            Err(error) => with_cleanup(Err(error), held.release().await),
        }
    }

    /// Returns what a container on this engine is made from.
    pub(super) async fn image_on(
        &self,
        engine: &Engine,
        progress: &image::Progress,
    ) -> Result<String> {
        image::share(self.source.engine(), &self.target.image, engine, progress).await
    }

    /// Removes the image's container. If this fails, it still ends with the process.
    pub async fn close(&self) {
        drop(self.held.release().await);
    }

    /// Gives running nodes its kubeadm and the preloaded images for their role, which they cannot count on pulling.
    pub(super) async fn hand_out(
        &self,
        spec: &ClusterSpec,
        nodes: &[Node],
        progress: &image::Progress,
    ) -> Result<()> {
        let wants = |node: &Node, image: &str| {
            spec.control_planes().any(|plane| plane.name == node.name())
                || !components::ALL.iter().any(|name| image.contains(&format!("/{name}")))
        };
        image::load::from_node(&self.source, nodes, &self.preloaded, wants, progress).await?;
        let path = self.source.command(script!("find-kubeadm")).run().await?;
        let give = async |node: &Node| {
            let program = self.source.engine().download(self.source.id(), path.trim()).await?;
            let program = program.ok_or_else(|| eyre!("{} has no kubeadm", self.target.image))?;
            node.engine().upload(node.id(), KUBEADM_DIR, program).await
        };
        try_join_all(nodes.iter().map(give)).await.map(drop)
    }
}

async fn id_of(engine: &Engine, image: &str) -> Result<String> {
    let found = engine.inspect_image(image).await?;
    Ok(found.ok_or_else(|| eyre!("the engine has no image {image}"))?.id)
}

/// Gets the image to each of the spec's engines. Its ID tells which nodes have moved to it.
async fn id_on_all(
    own: &Engine,
    spec: &ClusterSpec,
    source: &Engine,
    image: &str,
    progress: &image::Progress,
) -> Result<String> {
    let on = async |engine| {
        let engine = own.peer(engine).await?;
        id_of(&engine, &image::share(source, image, &engine, progress).await?).await
    };
    let mut ids = try_join_all(spec.engines.iter().map(on)).await?;
    ids.dedup();
    ids.pop().filter(|_| ids.is_empty()).ok_or_else(|| {
        eyre!("the cluster's engines have different IDs for {image}")
            .hint("an upgrade needs all of them to use the containerd image store, or none")
    })
}

/// Adds the kubeadm configs of the new version, for the container that takes over.
pub(super) async fn adopt_config(old: &Node, mut files: Files) -> Result<Files> {
    for path in [CONFIG, BOOTSTRAP] {
        let text = old.read(&next(path)).await?;
        files = files.file(
            path,
            0o600,
            text.ok_or_else(|| eyre!("{} has no {}", old.name(), next(path)))?,
        );
    }
    Ok(files)
}

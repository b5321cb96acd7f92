//! The node image that an upgrade moves to, opened up so that running nodes can take from it.

use crate::config::ClusterSpec;
use crate::engine::{ContainerSpec, Engine, Held};
use crate::error::{Result, WrapErr, eyre, with_cleanup};
use crate::image;
use crate::node::{Files, Node};
use crate::plan::upgrade::Target;
use crate::render::kubeadm::tag_among;
use crate::render::paths::{BOOTSTRAP, CONFIG, next};
use crate::script::script;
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
        engine: &Engine,
        spec: &ClusterSpec,
        image: &str,
        progress: &image::Progress,
    ) -> Result<Self> {
        let cluster = spec.name.as_str();
        let image = image::ensure_node(engine, Some(image), &spec.extras, progress).await?;
        let found = engine.inspect_image(&image).await?;
        let image_id = found.ok_or_else(|| eyre!("the engine has no image {image}"))?.id;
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

    /// If this fails, the container still ends with the process.
    pub async fn close(&self) {
        drop(self.held.release().await);
    }

    /// Gives running nodes its kubeadm and its preloaded images, which they cannot count on pulling.
    pub(super) async fn hand_out(&self, nodes: &[Node], progress: &image::Progress) -> Result<()> {
        image::load::from_node(&self.source, nodes, &self.preloaded, progress).await?;
        let path = self.source.command(script!("find-kubeadm")).run().await?;
        for node in nodes {
            let program = node.engine().download(self.source.id(), path.trim()).await?;
            let program = program.ok_or_else(|| eyre!("{} has no kubeadm", self.target.image))?;
            node.engine().upload(node.id(), KUBEADM_DIR, program).await?;
        }
        Ok(())
    }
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

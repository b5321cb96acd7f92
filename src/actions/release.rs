//! The node image that an upgrade moves to, opened up so that running nodes can take from it.

use std::sync::Arc;

use semver::Version;

use super::kubeadm::{self, BOOTSTRAP, CONFIG};
use crate::config::ClusterSpec;
use crate::deadline;
use crate::engine::{ContainerSpec, Engine, Held};
use crate::error::{Result, WrapErr, eyre};
use crate::image;
use crate::node::{Files, Node};
use crate::state::labels;

/// Where nodes keep the next kubeadm: off the path, and outside their state.
const KUBEADM_DIR: &str = "/usr/local/lib";
pub(super) const KUBEADM: &str = "/usr/local/lib/kubeadm";

/// Only containerd's store is needed, which takes no privileges.
const SERVE_IMAGES: &str = r#"printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >/tmp/config
containerd --config /tmp/config >/tmp/log 2>&1 &
exec cat"#;
const LIST_IMAGES: &str =
    "for _ in {1..300}; do [ -S /run/containerd/containerd.sock ] && break; sleep 0.1; done
ctr --namespace k8s.io images list --quiet || { tail /tmp/log; exit 1; }";

pub struct Release {
    pub image: String,
    pub image_id: String,
    pub version: Version,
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
    ) -> Result<Arc<Self>> {
        let cluster = spec.name.as_str();
        let image = image::ensure_node(engine, Some(image), &spec.extras, progress).await?;
        let found = engine.inspect_image(&image).await?;
        let image_id = found.ok_or_else(|| eyre!("the engine has no image {image}"))?.id;
        let spec = ContainerSpec {
            name: format!("{cluster}_upgrade-{:08x}", rand::random::<u32>()),
            image: image.clone(),
            labels: [(labels::HELPER.to_owned(), cluster.to_owned())].into(),
            entrypoint: Some(["sh", "-c", SERVE_IMAGES].map(String::from).into()),
            ..ContainerSpec::default()
        };
        let held = engine.hold(&spec).await?;
        let source = Node::new(engine.clone(), held.id.clone(), image.clone());
        let read = async {
            let version = kubeadm::image_version(&source).await?;
            engine.start(&held.id).await?;
            let listed = source.command(["bash", "-c", LIST_IMAGES]).run().await?;
            let named = listed.lines().filter(|name| !name.starts_with("sha256:"));
            Result::<_>::Ok((version, named.map(str::to_owned).collect()))
        };
        match read.await.wrap_err_with(|| format!("cannot read the image {image}")) {
            Ok((version, preloaded)) => {
                Ok(Arc::new(Self { image, image_id, version, preloaded, source, held }))
            }
            Err(error) => held.release().await.and(Err(error)),
        }
    }

    /// If this fails, the container still ends with the process.
    pub async fn close(&self) {
        drop(self.held.release().await);
    }

    /// Gives running nodes its kubeadm and its preloaded images, which they cannot count on pulling.
    pub(super) async fn hand_out(&self, nodes: &[Node], progress: &image::Progress) -> Result<()> {
        let archive = tempfile::NamedTempFile::new()?;
        let mut file = tokio::fs::File::from_std(archive.reopen()?);
        let export = self.source.command([
            "ctr",
            "--namespace",
            "k8s.io",
            "images",
            "export",
            "--local",
            "-",
        ]);
        export.args(&self.preloaded).deadline(deadline::secs(900)).stream_to(&mut file).await?;
        image::load::archives(nodes, &[archive.path().to_owned()], progress).await?;

        let path = self.source.command(["sh", "-c", "command -v kubeadm"]).run().await?;
        for node in nodes {
            let program = node.engine().download(self.source.id(), path.trim()).await?;
            let program = program.ok_or_else(|| eyre!("{} has no kubeadm", self.image))?;
            node.engine().upload(node.id(), KUBEADM_DIR, program).await?;
        }
        Ok(())
    }
}

/// Where a kubeadm config for the new version waits, while the old kubeadm may still need its own.
pub(super) fn next(path: &str) -> String {
    format!("/kind/kindrs/next-{}", path.rsplit('/').next().unwrap_or(path))
}

/// Adds those configs, for the container that takes over.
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

impl super::Context {
    /// Makes this run part of an upgrade.
    pub fn aim_at(&self, release: &Arc<Release>) {
        self.release.fill(Arc::clone(release));
    }
}

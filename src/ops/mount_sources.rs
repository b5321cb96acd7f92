//! The directories that mounts name and the host lacks. The engine would make them as root, and leave
//! them after a failure.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::base::error::{Result, WrapErr, message};
use crate::base::os;
use crate::config::ClusterSpec;
use crate::engine::{Bind, ContainerSpec, Engine};
use crate::image;
use crate::node::Node;
use crate::provision::Env;
use crate::state::{Cluster, labels};

/// The directories that did not exist when a command began, with those above them.
pub(super) struct MountSources {
    absent: BTreeSet<PathBuf>,
    spec: ClusterSpec,
}

impl MountSources {
    /// Makes the missing directories as the user. Any that the user may not make are left to the
    /// engine.
    pub fn make(engine: &Engine, spec: &ClusterSpec) -> Self {
        // From inside a container, the engine's files are other ones.
        let sees_its_files = engine.remote_host().is_none()
            && !spec.spans_engines()
            && os::identity().is_some_and(|this| this.host_name == engine.facts().host_name);
        let mounts = spec.nodes.iter().flat_map(|node| &node.mounts).filter(|_| sees_its_files);
        let is_absent = |path: &&Path| {
            path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        let paths = mounts.flat_map(|mount| mount.host_path.ancestors().take_while(is_absent));
        let absent: BTreeSet<_> = paths.map(Path::to_owned).collect();
        for path in &absent {
            fs::create_dir(path).ok();
        }
        Self { absent, spec: spec.clone() }
    }

    /// After a failure, removes the new directories that are empty and that no cluster mounts.
    pub async fn remove_unused(&self, env: &Env) {
        if let Err(error) = self.try_remove(env).await {
            env.events().warn(format!("a mount's empty directory is left: {}", message(&error)));
        }
    }

    async fn try_remove(&self, env: &Env) -> Result<()> {
        if self.absent.is_empty() {
            return Ok(());
        }
        let mut used = Vec::new();
        for cluster in Cluster::all(&env.engine).await?.into_iter().filter(Cluster::is_ours) {
            // A cluster whose spec cannot be read may mount any of them.
            let unknown = || format!("cannot tell what cluster {:?} mounts", cluster.name);
            let nodes = cluster.stored().await.wrap_err_with(unknown)?.nodes.into_iter();
            used.extend(nodes.flat_map(|node| node.mounts).map(|mount| mount.host_path));
        }
        for path in self.absent.iter().rev().filter(|path| !used.contains(path)) {
            if fs::remove_dir(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
            {
                self.remove_as_root(env, path).await?;
            }
        }
        Ok(())
    }

    async fn remove_as_root(&self, env: &Env, path: &Path) -> Result<()> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let engine = &env.engine;
        let spec = &self.spec;
        // The engine made the directory for a node, so it has that node's image.
        let image = spec.nodes.first().and_then(|node| node.image.as_deref());
        let helper = ContainerSpec {
            name: format!("{}_tidy-{:08x}", env.name, rand::random::<u32>()),
            image: image::ensure_node(engine, image, &spec.extras, &image::silent()).await?,
            labels: [(labels::HELPER.to_owned(), env.name.clone())].into(),
            entrypoint: Some(vec!["cat".into()]),
            binds: vec![Bind {
                host: parent.to_string_lossy().into_owned(),
                container: "/parent".into(),
                options: Vec::new(),
            }],
            ..ContainerSpec::default()
        };
        let target = format!("/parent/{}", name.display());
        let remove = async |helper: &Node| {
            helper.command(["rmdir", "--ignore-fail-on-non-empty", &target]).run().await
        };
        Node::with_helper(engine, &helper, remove).await.map(drop)
    }
}

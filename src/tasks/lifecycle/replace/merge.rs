//! Which of a node's files win over those of the image that it moves to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::base::error::{Hint, Result, WrapErr, eyre, pasteable};
use crate::config::{ClusterSpec, patch};
use crate::engine::ContainerSpec;
use crate::node::Node;
use crate::provision::node_files;
use crate::render::paths::{CONTAINERD_CONFIG, OWN, STATE};
use crate::render::{containerd, edits};
use crate::state::{Member, labels};

const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Where files do not depend on the image's other files, so a changed one can always stay.
const INDEPENDENT: [&str; 2] = ["/opt/cni/bin", "/etc/ssl/certs"];
/// The files that each image generates from its other files.
const DERIVED: [&str; 3] = ["/etc/ld.so.cache", "/etc/.updated", "/kind/product_name"];

/// How a node's files and those of another image come together.
#[derive(Default)]
pub struct Merge {
    /// The paths that the new image has, and whose content it decides.
    pub theirs: BTreeSet<PathBuf>,
    /// The merged containerd config, if the user has edited the old one.
    pub containerd: Option<String>,
    /// Each file that both have changed, with its node.
    conflicts: Vec<(String, String)>,
    /// The node's own image.
    image: String,
}

impl Merge {
    /// Compares a node's files with both images. `new` is an unchanged container of the other image.
    pub async fn find(spec: &ClusterSpec, old: &Member, new: &Node) -> Result<Self> {
        let engine = old.node.engine();
        let cluster = spec.name.as_str();
        let unchanged = ContainerSpec {
            name: format!("{cluster}_upgrade-{:08x}", rand::random::<u32>()),
            image: old.container.image_id.clone(),
            labels: [(labels::HELPER.to_owned(), cluster.to_owned())].into(),
            entrypoint: Some(vec!["cat".into()]),
            ..ContainerSpec::default()
        };
        let compare = async |base: &Node| Self::compare(spec, old, base, new).await;
        let merge = Node::with_helper(engine, &unchanged, compare).await?;
        Ok(Self { image: unchanged.image, ..merge })
    }

    async fn compare(spec: &ClusterSpec, old: &Member, base: &Node, new: &Node) -> Result<Self> {
        let support = support_paths(&old.node);
        let changes = old.node.changes(old.container.mounts.keys().chain(&support)).await?;
        let mut merge = Self { theirs: new.paths(&STATE).await?, ..Self::default() };
        let roots = changes.roots.iter().map(String::as_str);
        let roots: Vec<_> = roots.filter(|root| !Path::new(root).starts_with(OWN)).collect();
        let mut theirs = new.digests(&roots).await?;
        theirs.retain(|path, _| {
            changes.written.contains(path) && path != Path::new(CONTAINERD_CONFIG)
        });
        let roots: Vec<_> =
            roots.into_iter().filter(|root| theirs.keys().any(|it| it.starts_with(root))).collect();
        let (mine, before) = tokio::try_join!(old.node.digests(&roots), base.digests(&roots))?;
        let configured: BTreeSet<_> =
            spec.extras.files.iter().map(|it| Path::new(&it.path)).collect();
        for (path, theirs) in theirs {
            let mine = mine.get(&path);
            let before = before.get(&path);
            let is_in = |roots: &[&str]| roots.iter().any(|root| path.starts_with(root));
            let is_unchanged = mine == before
                || is_in(&DERIVED)
                || (path == Path::new(BUNDLE) && has_plain_bundle(&old.node, base).await?);
            if is_unchanged && !configured.contains(&*path) {
                merge.theirs.insert(path);
            } else if [mine, before].contains(&Some(&theirs))
                || is_in(&INDEPENDENT)
                || configured.contains(&*path)
            {
                merge.theirs.remove(&path);
            } else {
                merge.conflicts.push((path.display().to_string(), old.name().to_owned()));
            }
        }
        if let Some(text) = node_files::read_containerd_config(spec, &old.node).await? {
            let merged = merge.containerd_config(spec, &text, base, new).await;
            if !merged
                .wrap_err_with(|| format!("cannot read {CONTAINERD_CONFIG} on {}", old.name()))?
            {
                merge.conflicts.push((CONTAINERD_CONFIG.to_owned(), old.name().to_owned()));
            }
        }
        Ok(merge)
    }

    /// Returns whether the edits in `mine` fit the new image's config.
    async fn containerd_config(
        &mut self,
        spec: &ClusterSpec,
        mine: &str,
        base: &Node,
        new: &Node,
    ) -> Result<bool> {
        let configured = async |node: &Node| {
            let original = node.read_from_image(CONTAINERD_CONFIG).await?;
            let text = containerd::configure(&original, &spec.containerd_patches)?.toml;
            Result::<Value>::Ok(patch::toml_document(&text)?)
        };
        let (before, mut theirs) = tokio::try_join!(configured(base), configured(new))?;
        let Some(edits) = edits::between(&[&before], &patch::toml_document(mine)?) else {
            return Ok(true);
        };
        // Each start of a node chooses its snapshotter.
        if edits::leaves(&edits).iter().all(|(keys, _)| keys.last() == Some(&"snapshotter")) {
            return Ok(true);
        }
        let has_same_layout =
            before["version"] == theirs["version"] && edits.get("version").is_none();
        json_patch::merge(&mut theirs, &edits);
        self.containerd = Some(toml::to_string(&theirs)?);
        Ok(has_same_layout)
    }

    /// Refuses files that both a user and the new image have changed.
    pub fn check(merges: &[Self]) -> Result<()> {
        let Some(first) = merges.iter().find(|it| !it.conflicts.is_empty()) else { return Ok(()) };
        let conflicts = merges.iter().flat_map(|it| &it.conflicts);
        let list: String = conflicts.map(|(file, node)| format!("\n- {file} on {node}")).collect();
        let file = &first.conflicts[0].0;
        let print = pasteable(["docker", "run", "--rm", "--entrypoint", "cat", &first.image, file]);
        Err(eyre!(
            "these files were changed in their node, and the new image changes them too:{list}"
        )
        .hint(format!(
            "save them, and put either image's version in their place; {print} prints the first"
        )))
    }
}

/// Returns the files that kindrs writes into every container.
pub(super) fn support_paths(node: &Node) -> Vec<String> {
    node_files::support_files(node).paths().map(|path| path.display().to_string()).collect()
}

/// Returns whether the bundle has only what its image has and what `trustedCAs` adds at each start.
async fn has_plain_bundle(node: &Node, base: &Node) -> Result<bool> {
    let (mine, plain) = tokio::try_join!(node.read_text(BUNDLE), base.read_text(BUNDLE))?;
    Ok(mine.as_deref().and_then(|text| text.split("# kindrs: begin\n").next()) == plain.as_deref())
}

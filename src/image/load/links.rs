//! Sending a large layer to one node, and giving the others hard links to that file.
//!
//! containerd never changes a blob. Each node still unpacks its own files, as programs in pods can tell
//! a file that has several names.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::catalog::Layer;
use super::storage::StorageHelper;
use crate::base::error::{Result, eyre, message};
use crate::base::script::script;
use crate::base::verbose;
use crate::engine::{STORAGE, Storage};
use crate::node::Node;

/// Fewer bytes are copied in less time than a container takes to start.
const WORTHWHILE_BYTES: u64 = 128 << 20;

/// Where a node takes layers in: a directory in containerd's root.
#[derive(Clone)]
pub(super) struct Stage {
    pub node: Node,
    pub root: String,
    pub name: String,
}

#[derive(Default)]
pub(super) struct Links {
    helper: OnceCell<Result<StorageHelper>>,
    /// For each layer that is shared, the stage that has got it first.
    firsts: BTreeMap<String, OnceCell<Stage>>,
}

/// Returns the layers to share, given one item for each node that lacks a layer.
fn worth_sharing<'a>(needs: impl Iterator<Item = (&'a str, u64)>) -> Vec<&'a str> {
    let mut saved = BTreeMap::new();
    for (digest, size) in needs {
        saved.entry(digest).and_modify(|bytes| *bytes += size).or_insert(0);
    }
    let is_worthwhile = saved.values().sum::<u64>() >= WORTHWHILE_BYTES;
    saved.into_iter().filter(|(_, bytes)| is_worthwhile && *bytes > 0).map(|it| it.0).collect()
}

impl Links {
    /// `needs` has each node's large layers. The helper ends with the last reference.
    pub fn new(needs: &[&Layer]) -> Arc<Self> {
        let sizes = needs.iter().filter_map(|layer| Some((&*layer.digest, layer.content?.size)));
        let firsts = worth_sharing(sizes).into_iter().map(|it| (it.to_owned(), OnceCell::new()));
        Arc::new(Self { firsts: firsts.collect(), ..Self::default() })
    }

    /// Gets a layer into the stage: by a link if another node has got it, and else by `upload`.
    pub async fn place(
        &self,
        digest: &str,
        stage: &Stage,
        upload: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let facts = stage.node.engine().facts();
        let first = self.firsts.get(digest).filter(|_| !facts.podman && !facts.rootless);
        let Some(first) = first else { return upload.await };
        let mut upload = Box::pin(upload);
        let send = async { upload.as_mut().await.map(|()| stage.clone()) };
        let start = self.helper.get_or_init(|| StorageHelper::start(&stage.node, Storage::Volumes));
        let (first, helper) = tokio::join!(first.get_or_try_init(|| send), start);
        let first = first?;
        if first.name == stage.name {
            return Ok(());
        }
        let link = async {
            let helper = helper.as_ref().map_err(|error| eyre!(message(error)))?;
            let (from, to) = tokio::try_join!(first.root_in_storage(), stage.root_in_storage())?;
            let hex = digest.trim_start_matches("sha256:");
            let link = helper.node().command(script!("link-layer"));
            link.args([hex, &from, &first.name, &to, &stage.name]).run().await
        };
        let Err(error) = link.await else { return Ok(()) };
        tracing::debug!(target: verbose::STEPS, "cannot share a layer: {}", message(&error));
        upload.await
    }
}

impl Stage {
    async fn root_in_storage(&self) -> Result<String> {
        let mut mounts = self.node.engine().inspect(self.node.id()).await?.mounts;
        let place = mounts.remove("/var").flatten().zip(self.root.strip_prefix("/var/"));
        let (volume, rest) = place.ok_or_else(|| eyre!("{} is in no volume", self.root))?;
        Ok(format!("{STORAGE}/volumes/{volume}/_data/{rest}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layers_are_shared_if_several_nodes_lack_them_and_that_saves_enough() {
        let shared = |needs: &[(&'static str, u64)]| {
            worth_sharing(needs.iter().map(|(digest, size)| (*digest, size << 20))).join(" ")
        };
        assert_eq!(shared(&[("a", 900), ("b", 900)]), "");
        assert_eq!(shared(&[("a", 100), ("a", 100)]), "");
        assert_eq!(shared(&[("a", 100), ("a", 100), ("a", 100), ("b", 900)]), "a");
        assert_eq!(shared(&[("a", 70), ("b", 70), ("a", 70), ("b", 70)]), "a b");
    }
}

//! A node's containerd: what it has, and adding to it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::sync::Arc;

use futures::TryFutureExt;

use super::archive::{Archive, digest_of};
use super::catalog::{Layer, Packed};
use super::inventory::{Inventory, ctr};
use super::links::{Links, Stage};
use super::payload;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, eyre, message};
use crate::base::script::script;
use crate::image::{Progress, Report};
use crate::node::Node;

const IMPORT_SECONDS: u64 = 3600;
/// Below this, a request of its own costs a layer more than it saves.
const LARGE_LAYER: u64 = 16 << 20;

pub(super) struct Store {
    pub node: Node,
    settings: Settings,
    records: Inventory,
    snapshots: HashSet<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Settings {
    pub root: String,
    /// The snapshotter that pods use.
    pub snapshotter: String,
}

impl Settings {
    pub fn parse(dump: &str) -> Result<Self> {
        let config: toml::Table = dump.parse()?;
        let text = |path: &[&str]| {
            let value =
                path[1..].iter().try_fold(config.get(path[0])?, |value, key| value.get(key));
            value?.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
        };
        let snapshotter = text(&["plugins", "io.containerd.cri.v1.images", "snapshotter"])
            .or(text(&["plugins", "io.containerd.grpc.v1.cri", "containerd", "snapshotter"]));
        Ok(Self {
            root: text(&["root"]).ok_or_else(|| eyre!("it names no root directory"))?,
            snapshotter: snapshotter.ok_or_else(|| eyre!("it names no snapshotter"))?,
        })
    }
}

impl Store {
    pub async fn survey(node: &Node) -> Result<Self> {
        let layers = async {
            let dump = node.command(["containerd", "config", "dump"]).run().await?;
            let settings = Settings::parse(&dump)
                .wrap_err_with(|| format!("cannot read containerd's config on {}", node.name()))?;
            let list = ctr(node, ["snapshots", "--snapshotter", &settings.snapshotter, "list"]);
            Ok((list.run().await?, settings))
        };
        let ((snapshots, settings), records) = tokio::try_join!(layers, Inventory::read(node))?;
        Ok(Self {
            node: node.clone(),
            settings,
            records,
            snapshots: snapshots
                .lines()
                .filter_map(|row| row.split_whitespace().next())
                .map(str::to_owned)
                .collect(),
        })
    }

    /// Returns a name under which the node has the image with this ID or repository digest.
    pub fn record_of(&self, id: &str) -> Option<&str> {
        self.records.all().map(|(name, _)| name).find(|name| name.rsplit('@').next() == Some(id))
    }

    /// Returns how many of these layers, from the lowest, are unpacked.
    pub fn unpacked(&self, diff_ids: &[String]) -> usize {
        chain_ids(diff_ids).iter().take_while(|id| self.snapshots.contains(*id)).count()
    }

    pub fn missing_layers<'a>(&self, images: &[&'a Packed]) -> Vec<&'a Layer> {
        images.iter().flat_map(|image| &image.layers[self.unpacked(&image.diff_ids)..]).collect()
    }

    pub async fn tag(&self, record: &str, names: &BTreeSet<String>) -> Result<()> {
        for name in names.iter().filter(|name| !self.records.same(name, record)) {
            ctr(&self.node, ["images", "tag", "--force", record, name]).run().await?;
        }
        Ok(())
    }

    /// Returns how many bytes of layers were sent.
    pub async fn import(
        &self,
        archive: &Archive,
        images: &[&Packed],
        links: Arc<Links>,
        progress: &Progress,
    ) -> Result<u64> {
        let error = match self.import_missing(archive, images, links).await {
            Ok(sent) => return Ok(sent),
            Err(error) => message(&error),
        };
        // The garbage collector may have taken a layer meanwhile, or this ctr may be unusual.
        let node = self.node.name();
        let cause = error.lines().last().unwrap_or_default().trim();
        progress(Report::Notice(format!("{node} is sent every layer after a failure: {cause}")));
        let snapshotter = &self.settings.snapshotter;
        let plain = ["images", "import", "--all-platforms", "--snapshotter", snapshotter, "-"];
        let layers = images.iter().flat_map(|image| &image.layers);
        let layers: Vec<_> = layers.filter(|layer| layer.content.is_some()).collect();
        let payload = payload::build(archive, images, &layers)?;
        let import = ctr(&self.node, plain).stdin_stream(payload.tar);
        import.deadline(deadline::secs(IMPORT_SECONDS)).run().await?;
        Ok(payload.layer_bytes)
    }

    /// Returns the missing layers that are copied in one by one, each once, and those that are piped.
    pub fn split_missing<'a>(&self, images: &[&'a Packed]) -> (Vec<&'a Layer>, Vec<&'a Layer>) {
        // The engine copies a file in for less than half the work of piping it to a program. But it
        // locks the container meanwhile, which over a slow link would stall other commands.
        let is_local = self.node.engine().remote_host().is_none();
        let (large, small): (Vec<&Layer>, _) = (self.missing_layers(images).into_iter())
            .partition(|layer| is_local && layer.content.is_some_and(|at| at.size > LARGE_LAYER));
        let large: BTreeMap<_, _> = large.into_iter().map(|layer| (&layer.digest, layer)).collect();
        (large.into_values().collect(), small)
    }

    async fn import_missing(
        &self,
        archive: &Archive,
        images: &[&Packed],
        links: Arc<Links>,
    ) -> Result<u64> {
        let Settings { root, snapshotter } = &self.settings;
        let name = format!("kindrs-load.{:08x}", rand::random::<u32>());
        let (large, small) = self.split_missing(images);
        let single =
            |layer: &Layer| Ok((layer.digest.clone(), payload::single(archive, &name, layer)?));
        let large = large.into_iter().map(single).collect::<Result<Vec<_>>>()?;
        let rest = payload::build(archive, images, &small)?;
        let sent = rest.layer_bytes + large.iter().map(|(_, it)| it.layer_bytes).sum::<u64>();

        // The script runs throughout, so that it clears the stage however this ends.
        let script = self.node.command(script!("import-images")).args([root, snapshotter, &name]);
        let stage = Stage { node: self.node.clone(), root: root.clone(), name };
        let input = async move {
            let Stage { node, root, .. } = &stage;
            for (digest, layer) in large {
                let upload = node.engine().upload(node.id(), root, layer.tar);
                let placed = links.place(&digest, &stage, upload).await;
                placed.map_err(|error| io::Error::other(message(&error)))?;
            }
            Ok(rest.tar)
        };
        let import = script.stdin_stream(input.try_flatten_stream());
        import.deadline(deadline::secs(IMPORT_SECONDS)).run().await?;
        Ok(sent)
    }
}

/// Returns the layers' chain IDs. containerd names a snapshot after its layer and all those below
/// it.
pub(super) fn chain_ids(diff_ids: &[String]) -> Vec<String> {
    let mut chain: Vec<String> = Vec::new();
    for id in diff_ids {
        chain.push(chain.last().map_or(id.clone(), |below| digest_of(format!("{below} {id}"))));
    }
    chain
}

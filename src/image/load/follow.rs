//! Giving new nodes the images that were loaded into their cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::inventory::{self, Inventory, Scope};
use super::{Wanted, copy, from_node, pulls};
use crate::base::error::{Result, WrapErr, all_ok};
use crate::engine::{Engine, Image};
use crate::image::Progress;
use crate::node::Node;

/// Copies the cluster's loaded images from `source` to `nodes`. An image that fails does not stop
/// the others.
pub async fn follow(
    engine: &Engine,
    source: &Node,
    nodes: &[Node],
    progress: &Progress,
) -> Result<()> {
    let held = Inventory::read(source).await?;
    let mut images = BTreeMap::<_, BTreeSet<String>>::new();
    for (name, record) in held.all().filter(|(_, record)| record.loaded == Some(Scope::Cluster)) {
        images.entry(&record.digest).or_default().insert(name.to_owned());
    }
    if images.is_empty() {
        return Ok(());
    }
    let mut results = vec![pulls::serve(nodes).await];
    for names in images.into_values() {
        let listed = Vec::from_iter(names.clone());
        let send = async {
            // The engine comes first, as a node may have kept only the unpacked form of a layer.
            match on_engine(engine, &held, &listed[0]).await? {
                Some(image) => {
                    copy(engine, nodes, vec![Wanted { image, names: names.clone() }], progress)
                        .await?
                }
                None => from_node(source, nodes, &listed, |_, _| true, progress).await?,
            }
            inventory::mark(nodes, &names, Scope::Cluster).await
        };
        results.push(
            send.await
                .wrap_err_with(|| format!("cannot copy the loaded image {}", listed.join(", "))),
        );
    }
    all_ok(results)
}

/// Finds a node's image on the engine by its ID, since the engine's tag may have moved.
async fn on_engine(engine: &Engine, held: &Inventory, name: &str) -> Result<Option<Image>> {
    for id in held.digest_names(name).filter_map(|name| name.rsplit('@').next()) {
        if let Some(image) = engine.inspect_image(id).await? {
            return Ok(Some(image));
        }
    }
    Ok(None)
}

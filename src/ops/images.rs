//! The images in a cluster's nodes: loading, listing and deleting them.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{join_all, try_join_all};
use serde::Serialize;

use crate::base::error::{Hint, Result, all_ok, ensure, eyre};
use crate::engine::Engine;
use crate::image::Progress;
use crate::image::load::inventory::{self, Inventory, Scope};
use crate::image::load::{self, Images};
use crate::node::Node;
use crate::state::Cluster;

/// The running nodes that a command is about.
pub struct TargetNodes {
    pub(super) cluster: Cluster,
    pub(super) nodes: Vec<Node>,
    engine: Engine,
    scope: Scope,
}

/// One version of an image.
#[derive(Serialize)]
pub struct Listed {
    pub name: String,
    pub id: Option<String>,
    #[serde(skip)]
    pub size: String,
    pub loaded: bool,
    pub nodes: Vec<String>,
}

impl TargetNodes {
    /// Finds the named nodes, or all of the cluster's if there are no `names`.
    pub async fn find(engine: &Engine, cluster: &str, names: &[String]) -> Result<Self> {
        let cluster = Cluster::open_awake(engine, cluster).await?;
        cluster.ensure_whole()?;
        let (members, scope) = match names {
            [] => (cluster.nodes().collect(), Scope::Cluster),
            _ => (cluster.named(&cluster.full_names(names))?, Scope::SomeNodes),
        };
        ensure!(!members.is_empty(), "cluster {:?} has no nodes", cluster.name);
        for member in &members {
            ensure!(
                member.is_node(),
                "{} is not a Kubernetes node, so it holds no images",
                member.name()
            );
            if !member.is_running() {
                return Err(eyre!("{} is not running", member.name())
                    .hint("start it, or name the others with --nodes"));
            }
        }
        let nodes = members.into_iter().map(|member| member.node.reusing_execs()).collect();
        Ok(Self { cluster, nodes, engine: engine.clone(), scope })
    }

    /// Loads images, and returns their names in the nodes.
    pub async fn load(&self, images: Images<'_>, progress: &Progress) -> Result<BTreeSet<String>> {
        load::into_nodes(&self.engine, &self.nodes, images, self.scope, progress).await
    }

    async fn inventories(&self) -> Result<Vec<(&Node, Inventory)>> {
        let all = try_join_all(self.nodes.iter().map(Inventory::read)).await?;
        Ok(self.nodes.iter().zip(all).collect())
    }

    /// Returns the nodes' images, sorted by name.
    pub async fn list(&self) -> Result<Vec<Listed>> {
        let mut all = BTreeMap::new();
        for (node, held) in self.inventories().await? {
            for (name, record) in held.tags() {
                let id = held.id(name).map(str::to_owned);
                let name = name.to_owned();
                let size = record.size.clone();
                let row = all.entry((name.clone(), id.clone()));
                let row =
                    row.or_insert(Listed { name, id, size, loaded: false, nodes: Vec::new() });
                row.loaded |= record.loaded.is_some();
                row.nodes.push(node.name().to_owned());
            }
        }
        Ok(all.into_values().collect())
    }

    /// Refuses before it removes anything. Returns each full name, and whether any node had it.
    pub async fn delete(&self, references: &[String]) -> Result<Vec<(String, bool)>> {
        let names: Vec<_> = references.iter().map(|name| load::normalize(name)).collect();
        if let Some(name) = names.iter().find(|name| inventory::is_system(name)) {
            return Err(eyre!("the cluster itself needs {name}")
                .hint("`kindrs get images --wide` shows which were loaded"));
        }
        let held = self.inventories().await?;
        let used = try_join_all(self.nodes.iter().map(inventory::in_use)).await?;
        for ((node, held), used) in held.iter().zip(used) {
            if let Some(name) =
                names.iter().find(|name| used.iter().any(|used| held.same(name, used)))
            {
                return Err(
                    eyre!("a pod on {} runs {name}", node.name()).hint("delete its workload first")
                );
            }
        }
        let doomed = held.iter().map(|(node, held)| (node, held.doomed_with(&names)));
        let doomed = doomed.filter(|(_, doomed)| !doomed.is_empty());
        all_ok(join_all(doomed.map(|(node, doomed)| inventory::remove(node, doomed))).await)?;
        let was_there = |name: &String| held.iter().any(|(_, held)| held.get(name).is_some());
        Ok(names.iter().map(|name| (name.clone(), was_there(name))).collect())
    }
}

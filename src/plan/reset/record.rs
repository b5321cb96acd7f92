//! What a baseline says besides its objects, and what no reset can undo.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::error::{Hint, Result, eyre};
use crate::plan::available::Subject;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// Names the copies of the objects in etcd, and those of the volumes in the nodes.
    pub id: String,
    /// A revision of etcd at which the cluster was as at the baseline.
    pub revision: u64,
    /// When the baseline was taken, in nanoseconds by the engine's clock.
    pub taken: u64,
    pub shape: Shape,
    pub awaited: Vec<Subject>,
    pub nodes: BTreeMap<String, NodeRecord>,
    /// The containers of the published ports.
    pub ports: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    /// The volumes of which the node has copies.
    pub copied: BTreeSet<String>,
    /// All directories that a provisioner had made, also those that no volume names.
    pub directories: BTreeSet<String>,
}

/// All of a cluster that a reset cannot change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// The ID of each node's image.
    pub images: BTreeMap<String, String>,
    /// A digest of the stored spec.
    pub spec: String,
}

impl Record {
    pub const FORMAT: u32 = 1;

    pub fn parse(json: &[u8]) -> Result<Self> {
        let record: serde_json::Value = serde_json::from_slice(json)?;
        if record["format"] != Self::FORMAT {
            let format = &record["format"];
            return Err(eyre!(
                "its baseline has format {format}, and this kindrs reads format {}",
                Self::FORMAT
            )
            .hint("upgrade kindrs"));
        }
        Ok(serde_json::from_value(record)?)
    }
}

impl Shape {
    /// Names each change since `self` that a reset cannot undo.
    pub fn changes_to(&self, now: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        for (name, image) in &now.images {
            match self.images.get(name) {
                None => changes.push(format!("{name} was added")),
                Some(old) if old != image => {
                    changes.push(format!("{name} was upgraded to another image"))
                }
                Some(_) => {}
            }
        }
        let removed = self.images.keys().filter(|name| !now.images.contains_key(*name));
        changes.extend(removed.map(|name| format!("{name} was removed")));
        if changes.is_empty() && self.spec != now.spec {
            changes.push("another config was applied".to_owned());
        }
        changes
    }
}

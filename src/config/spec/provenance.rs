//! What a cluster remembers of the commands that shaped it. None of it changes a node.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::devices::Device;
use super::networking::PortMapping;
use super::node::Mount;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub flags: FlagRecord,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<WrittenSetup>,
    /// The directory that the cluster belongs to, if its config says `perDirectory`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directory: Option<Directory>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    pub path: String,
    /// The name of the computer that has it, as several may use one engine.
    pub computer: String,
}

/// What flags have turned on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FlagRecord {
    /// The flags whose values the rest of the spec holds.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub given: BTreeSet<Flag>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortMapping>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<Mount>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Device>,
}

/// A flag that adds something to a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Flag {
    ControlPlanes,
    Workers,
    Registry,
    LoadBalancer,
    Ingress,
    Metrics,
    Publish,
    Mount,
    Gpus,
}

/// A setup as its config has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WrittenSetup {
    pub steps: Vec<Value>,
    /// The absolute path that the steps' paths are relative to.
    pub directory: String,
    pub is_cached: bool,
}

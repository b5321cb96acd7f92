//! The patches of a cluster or a node.

use serde::{Deserialize, Serialize};

use crate::base::secrets;

/// Patches keep the user's text, so that a config can be printed back as it was written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KubeadmPatches {
    pub merge: Vec<String>,
    pub json: Vec<JsonPatch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JsonPatch {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub patch: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ContainerdPatches {
    pub merge: Vec<String>,
    pub json: Vec<String>,
}

fn hidden(texts: &[String]) -> Vec<String> {
    texts.iter().map(|text| secrets::hide(text)).collect()
}

impl KubeadmPatches {
    /// Returns the patches as a printed config shows them.
    pub fn without_secrets(&self) -> Self {
        let json = |one: &JsonPatch| JsonPatch { patch: secrets::hide(&one.patch), ..one.clone() };
        Self { merge: hidden(&self.merge), json: self.json.iter().map(json).collect() }
    }

    /// Returns whether `other` says the same, with or without the secrets.
    pub fn matches(&self, other: &Self) -> bool {
        self == other || self.without_secrets() == *other
    }
}

impl ContainerdPatches {
    pub fn without_secrets(&self) -> Self {
        Self { merge: hidden(&self.merge), json: hidden(&self.json) }
    }

    pub fn matches(&self, other: &Self) -> bool {
        self == other || self.without_secrets() == *other
    }
}

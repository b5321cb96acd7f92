//! What a snapshot holds.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::error::{Hint, Result, ensure, eyre};

pub(super) const FORMAT: u32 = 1;
/// The format of an exported file whose entries are compressed. On an engine, it becomes `FORMAT`.
pub(super) const COMPRESSED_FORMAT: u32 = 2;
pub(super) const SPEC: &str = "spec.json";
/// What was available at saving. A snapshot may lack it.
pub(super) const WORKLOADS: &str = "workloads.json";
/// The volume that the nodes share. A snapshot may lack it.
pub(super) const SHARED: &str = "shared.tar";
/// An entry of the setup cache has this database in the place of its members' files, and no node's keys.
pub(super) const OBJECTS: &str = "objects.db";
/// The keys that signed the content of `OBJECTS`. No cluster has them.
pub(super) const ROOTS: &str = "keys.json";
/// Tags under this name keep a snapshot's images on the engine.
pub(super) const PINS: &str = "kindrs/snapshot:";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub name: String,
    pub cluster: String,
    pub created: Timestamp,
    pub arch: String,
    /// The image of each container, by the container's name.
    pub images: BTreeMap<String, SavedImage>,
    pub files: BTreeMap<String, Checksum>,
    /// The Kubernetes version of the first control plane.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Marks an entry of the setup cache: the digest of all that went into it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedImage {
    /// What the container was made from. It may stand for another image by now.
    pub name: String,
    pub pin: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checksum {
    pub bytes: u64,
    pub sha256: String,
}

pub(super) fn volume_file(node: &str) -> String {
    format!("{node}.var.tar")
}

pub(super) fn root_file(node: &str) -> String {
    format!("{node}.root.tar")
}

fn is_plain(name: &str) -> bool {
    name.len() <= 99
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub fn check_name(name: &str) -> Result<()> {
    if is_plain(name) {
        return Ok(());
    }
    Err(eyre!("{name:?} is not a valid name for a snapshot")
        .hint("use up to 99 letters, digits, `.`, `_` and `-`, and begin with a letter or digit"))
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let fields: Value = serde_json::from_slice(bytes)?;
        if fields["format"] != FORMAT && fields["format"] != COMPRESSED_FORMAT {
            let found = &fields["format"];
            return Err(eyre!(
                "it has format {found}, and this kindrs reads up to format {COMPRESSED_FORMAT}"
            )
            .hint("upgrade kindrs"));
        }
        let manifest: Self = serde_json::from_value(fields)?;
        // These become paths in a volume, and names of images to remove.
        for name in manifest.files.keys().chain([&manifest.name, &manifest.cluster]) {
            ensure!(is_plain(name), "it holds the name {name:?}");
        }
        for SavedImage { pin, .. } in manifest.images.values() {
            ensure!(pin.strip_prefix(PINS).is_some_and(is_plain), "it holds the image {pin:?}");
        }
        manifest.node_image()?;
        Ok(manifest)
    }

    pub(super) fn check(&self, found: &BTreeMap<String, Checksum>) -> Result<()> {
        for (file, checksum) in &self.files {
            ensure!(found.get(file) == Some(checksum), "{file} does not match its checksum");
        }
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().map(|file| file.bytes).sum()
    }

    pub fn nodes(&self) -> usize {
        self.images.keys().filter(|name| self.files.contains_key(&root_file(name))).count()
    }

    pub fn pins(&self) -> Vec<String> {
        let mut pins: Vec<_> = self.images.values().map(|image| image.pin.clone()).collect();
        pins.sort();
        pins.dedup();
        pins
    }

    /// Returns a node's image, which has a shell and tar.
    pub fn node_image(&self) -> Result<&str> {
        let node = self.images.iter().find(|(name, _)| self.files.contains_key(&root_file(name)));
        node.map(|(_, image)| image.pin.as_str()).ok_or_else(|| eyre!("it holds no node"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::message;

    /// Snapshots in this format exist, so the fixture never changes.
    const FORMAT_1: &str = include_str!("format-1.json");

    #[test]
    fn format_1_opens_whole() {
        let written = serde_json::to_value(Manifest::parse(FORMAT_1.as_bytes()).unwrap()).unwrap();
        assert_eq!(written, serde_json::from_str::<Value>(FORMAT_1).unwrap());
    }

    #[test]
    fn later_formats_and_names_that_lead_elsewhere_are_refused() {
        for (from, to, words) in [
            (r#""format": 1"#, r#""format": 3"#, "format 3"),
            ("spec.json", "../spec.json", "../spec.json"),
            ("kindrs/snapshot:", "busybox:", "busybox"),
        ] {
            let error = Manifest::parse(FORMAT_1.replace(from, to).as_bytes()).unwrap_err();
            assert!(message(&error).contains(words), "{to}");
        }
    }
}

//! The spec that every node of ours carries.

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::config::ClusterSpec;
use crate::error::{Hint, Result, WrapErr, eyre};
use crate::node::{Files, Node};
use crate::render::paths::SPEC;

pub(super) const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<S> {
    format: u32,
    spec: S,
}

pub fn encode(spec: &ClusterSpec) -> Result<String> {
    Ok(serde_json::to_string_pretty(&Stored { format: FORMAT, spec })? + "\n")
}

pub fn decode(bytes: &[u8]) -> Result<ClusterSpec> {
    let Stored { format, spec } = serde_json::from_slice::<Stored<serde_json::Value>>(bytes)?;
    if format != FORMAT {
        return Err(eyre!("it has format {format}, and this kindrs reads format {FORMAT}")
            .hint("upgrade kindrs"));
    }
    Ok(serde_json::from_value(spec)?)
}

/// Stopped nodes get it too. The first node's copy is the one that counts, so it changes last.
pub(super) async fn write(nodes: &[&Node], spec: &ClusterSpec) -> Result<()> {
    let Some((first, others)) = nodes.split_first() else { return Ok(()) };
    let files = Files::new().file(SPEC, 0o600, encode(spec)?);
    try_join_all(others.iter().map(|node| node.write(&files))).await?;
    first.write(&files).await
}

/// The first readable copy.
pub(super) async fn read(nodes: impl Iterator<Item = &Node>) -> Result<ClusterSpec> {
    let mut failure = eyre!("no node holds the cluster's spec")
        .hint("its creation was cut short; delete the cluster and create it again");
    for node in nodes {
        let spec = node.read(SPEC).await.and_then(|bytes| bytes.as_deref().map(decode).transpose());
        match spec.wrap_err_with(|| format!("cannot read {SPEC} of {}", node.name())) {
            Ok(Some(spec)) => return Ok(spec),
            Ok(None) => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::message;

    /// Clusters in this format exist, so the fixture never changes.
    #[test]
    fn format_1_opens_whole() {
        let stored = include_str!("format-1.json");
        let spec = decode(stored.as_bytes()).unwrap();
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&encode(&spec).unwrap()), json(stored));
    }

    #[test]
    fn a_later_format_is_refused() {
        let error = decode(br#"{"format": 2, "spec": {}}"#).unwrap_err();
        assert!(message(&error).contains("format 2"));
    }
}

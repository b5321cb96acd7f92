//! The spec that every node of ours carries.

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::base::error::{Hint, Result, WrapErr, eyre};
use crate::config::ClusterSpec;
use crate::node::{Files, Node};
use crate::render::paths::SPEC;

pub(super) const FORMAT: u32 = 1;
/// The format of a spec with `engines`. A kindrs that ignored those would take the other engines'
/// nodes for lost.
const SPANNING_FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Stored<S> {
    format: u32,
    spec: S,
}

pub fn encode(spec: &ClusterSpec) -> Result<String> {
    let format = if spec.spans_engines() { SPANNING_FORMAT } else { FORMAT };
    Ok(serde_json::to_string_pretty(&Stored { format, spec })? + "\n")
}

pub fn decode(bytes: &[u8]) -> Result<ClusterSpec> {
    let Stored { format, spec } = serde_json::from_slice::<Stored<serde_json::Value>>(bytes)?;
    if !(FORMAT..=SPANNING_FORMAT).contains(&format) {
        return Err(eyre!("it has format {format}, and this kindrs reads up to {SPANNING_FORMAT}")
            .hint("upgrade kindrs"));
    }
    Ok(serde_json::from_value(spec)?)
}

/// Writes the spec to all nodes, even stopped ones. The first node's copy counts, so it changes
/// last.
pub(super) async fn write(nodes: &[&Node], spec: &ClusterSpec) -> Result<()> {
    let Some((first, others)) = nodes.split_first() else { return Ok(()) };
    let files = Files::new().file(SPEC, 0o600, encode(spec)?);
    try_join_all(others.iter().map(|node| node.write(&files))).await?;
    first.write(&files).await
}

/// Returns the first readable copy.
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
    use crate::base::error::message;

    /// Clusters in these formats exist, so the fixtures never change.
    #[test]
    fn each_format_opens_whole() {
        for stored in [include_str!("format-1.json"), include_str!("format-2.json")] {
            let spec = decode(stored.as_bytes()).unwrap();
            let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
            assert_eq!(json(&encode(&spec).unwrap()), json(stored));
        }
    }

    #[test]
    fn a_later_format_is_refused() {
        let error = decode(br#"{"format": 3, "spec": {}}"#).unwrap_err();
        assert!(message(&error).contains("format 3"));
    }
}

//! The syntax of patches, shared by the config's checks and by the code that applies them.

use json_patch::PatchOperation;
use serde_json::Value;

use super::format::{BLOCK_CONTROLS, control_character};
use crate::base::error::{Report, Result, ensure, eyre};
use crate::base::yaml::tree::{Content, Documents, Fault, MAX_DEPTH, Node};

/// Values below these keys are command-line arguments, so `1.10` and `off` stay as written.
const ARGUMENT_KEYS: &[&str] = &["extraArgs", "kubeletExtraArgs"];

/// The size in bytes, roughly, to which operations may grow a document.
const MAX_PATCHED: usize = 4 << 20;

impl From<Fault> for Report {
    fn from(fault: Fault) -> Self {
        eyre!("line {}: {}", fault.line, fault.message)
    }
}

/// Parses the documents of a kubeadm merge patch.
pub fn merge_documents(text: &str) -> Result<Vec<Value>, Fault> {
    let mut documents = Documents::new(text);
    let mut patches = Vec::new();
    while let Some(root) = documents.read()? {
        if !matches!(root.content, Content::Map(_)) {
            let rule = "expected fields such as `kind: ClusterConfiguration`";
            return Err(Fault::new(root.line, rule));
        }
        check_characters(&root)?;
        patches.push(root.to_json(false, ARGUMENT_KEYS));
    }
    Ok(patches)
}

/// Parses the operations of an RFC 6902 patch, written as JSON or YAML.
pub fn operations(text: &str) -> Result<Vec<PatchOperation>, Fault> {
    let mut documents = Documents::new(text);
    let mut operations = Vec::new();
    while let Some(root) = documents.read()? {
        let Content::List(items) = &root.content else {
            let rule = "expected a list of operations, each starting like `- op: add`";
            return Err(Fault::new(root.line, rule));
        };
        check_characters(&root)?;
        for item in items {
            let path = item.get("path").and_then(Node::text).unwrap_or_default();
            let is_argument = path.split('/').any(|step| ARGUMENT_KEYS.contains(&step));
            let operation = serde_json::from_value(item.to_json(is_argument, ARGUMENT_KEYS));
            operations.push(operation.map_err(|error| {
                Fault::new(item.line, format!("not an RFC 6902 operation: {error}"))
            })?);
        }
    }
    Ok(operations)
}

/// An escape can spell a control character, which kubeadm then fails to write to a manifest.
fn check_characters(node: &Node) -> Result<(), Fault> {
    let check = |text, line| match control_character(text, BLOCK_CONTROLS) {
        Some(complaint) => Err(Fault::new(line, complaint)),
        None => Ok(()),
    };
    match &node.content {
        Content::Scalar(text, _) => check(text, node.line),
        Content::List(items) => items.iter().try_for_each(check_characters),
        Content::Map(entries) => entries.iter().try_for_each(|entry| {
            check(&entry.key, entry.line).and_then(|()| check_characters(&entry.value))
        }),
    }
}

/// Parses a TOML document into the JSON that both kinds of patch work on.
pub fn toml_document(text: &str) -> Result<Value, Fault> {
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        Fault::new(before.matches('\n').count() + 1, format!("not valid TOML: {}", error.message()))
    })?;
    serde_json::to_value(table).map_err(|error| Fault::new(1, error.to_string()))
}

pub fn apply(document: &mut Value, operation: &PatchOperation) -> Result<()> {
    json_patch::patch_unsafe(document, std::slice::from_ref(operation))
        .map_err(|error| eyre!("the operation on `{}` failed: {}", error.path, error.kind))?;
    // A few `copy` operations can double a document until memory runs out.
    ensure!(size(document, 0) <= MAX_PATCHED, "the patched document is too large or too deep");
    Ok(())
}

fn size(value: &Value, depth: usize) -> usize {
    let inner = match value {
        _ if depth > MAX_DEPTH => MAX_PATCHED,
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| size(item, depth + 1)).sum(),
        Value::Object(map) => map.iter().map(|(key, item)| key.len() + size(item, depth + 1)).sum(),
        _ => 0,
    };
    inner + size_of::<Value>()
}

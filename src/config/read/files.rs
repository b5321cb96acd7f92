//! The `files` and `cloudProvider` sections.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::reader::{Field, Reader, Section};
use super::{content, node};
use crate::config::spec::{CloudProvider, FileSpec, NodeSelector, NodeSpec, names};

pub const FILE: Section = Section {
    place: "in an item of `files`",
    fields: &[],
    extras: &["path", "content", "mode", "nodeSelector"],
};
pub const SELECTOR: Section =
    Section { place: "under `nodeSelector`", fields: &[], extras: &["roles", "labels"] };
pub const CLOUD: Section =
    Section { place: "under `cloudProvider`", fields: &[], extras: &["config"] };

/// The paths at which a file would not last, or would break the node.
const RESERVED: [(&[&str], &str); 4] = [
    (
        &["/tmp", "/run", "/var/run", "/dev", "/proc", "/sys"],
        "a node makes that anew at every start",
    ),
    (&["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"], "the engine writes that file"),
    (&["/kind"], "kindrs keeps its own files there"),
    (&["/etc/containerd/config.toml"], "use `containerdConfigPatches`"),
];

pub fn read_all(reader: &mut Reader, field: Option<Field>, nodes: &[NodeSpec]) -> Vec<FileSpec> {
    let mut files: Vec<FileSpec> = Vec::new();
    // Paths sort by their parts, so those below a path follow it.
    let mut selectors = BTreeMap::<PathBuf, Vec<NodeSelector>>::new();
    for item in reader.list(field) {
        let Some(file) = read(reader, item) else { continue };
        let mut selected = nodes.iter().filter(|node| file.node_selector.selects(node)).peekable();
        if selected.peek().is_none() {
            reader
                .warn(item.line(), format!("no node matches the `nodeSelector` of {}", file.path));
        }
        let path = PathBuf::from(&file.path);
        let above = path.ancestors().skip(1).filter_map(|parent| selectors.get(parent));
        let below = selectors.range(path.clone()..).take_while(|(it, _)| it.starts_with(&path));
        let others: Vec<_> = above.chain(below.map(|(_, its)| its)).flatten().collect();
        let clash = |node: &&NodeSpec| others.iter().any(|other| other.selects(node));
        if let Some(node) = selected.find(clash) {
            reader
                .fault(item.line(), format!("{} already gets a file at {}", node.name, file.path));
        }
        selectors.entry(path).or_default().push(file.node_selector.clone());
        files.push(file);
    }
    files
}

fn read(reader: &mut Reader, item: Field) -> Option<FileSpec> {
    let fields = reader.section(item, &FILE)?;
    let mode = fields.get("mode").and_then(|field| {
        let mode = parse_mode(field.node.text().unwrap_or_default());
        reader.check(field.line(), mode.ok_or("`mode` takes octal digits, such as 0644".to_owned()))
    });
    let selector = fields.get("nodeSelector").and_then(|field| reader.section(field, &SELECTOR));
    let selector = selector.unwrap_or_default();
    let roles = reader.list(selector.get("roles"));
    let node_selector = NodeSelector {
        roles: roles.into_iter().filter_map(|role| node::read_role(reader, Some(role))).collect(),
        labels: reader.map(selector.get("labels"), Reader::text, |k, v| names::check_label(k, v)),
    };
    if fields.get("content").is_none() {
        reader.require(&fields, "content", item.line());
    }
    let content = content::read(reader, fields.get("content"));
    let field = reader.require(&fields, "path", item.line())?;
    let path = reader.text(Some(field))?;
    reader.check(field.line(), check_path(&path))?;
    Some(FileSpec { path, mode: mode.unwrap_or(0o644), content: content?, node_selector })
}

/// Parses a mode as octal, as `chmod` reads it, whatever YAML would make of the digits.
fn parse_mode(text: &str) -> Option<u32> {
    let digits = text.strip_prefix("0o").unwrap_or(text);
    u32::from_str_radix(digits, 8).ok().filter(|mode| *mode <= 0o7777 && digits.len() >= 3)
}

fn check_path(path: &str) -> Result<(), String> {
    if !path.starts_with('/') || path[1..].split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err(format!(
            "`path` takes the absolute path of a file, with no `.` or `..`, not {path:?}"
        ));
    }
    match RESERVED
        .iter()
        .find(|(roots, _)| roots.iter().any(|root| Path::new(path).starts_with(root)))
    {
        Some((_, reason)) => Err(format!("a file cannot go to {path}: {reason}")),
        None => Ok(()),
    }
}

pub fn read_cloud_provider(reader: &mut Reader, field: Option<Field>) -> Option<CloudProvider> {
    let fields = reader.section(field?, &CLOUD)?;
    Some(CloudProvider { config: content::read(reader, fields.get("config")) })
}

//! A node's `extraMounts`, and paths on the host.

use std::path::{Component, Path, PathBuf};

use super::reader::{Field, Reader, Section};
use crate::config::spec::{Mount, Propagation};

pub const MOUNT: Section = Section {
    place: "in an item of `extraMounts`",
    fields: &["hostPath", "containerPath", "readOnly", "selinuxRelabel", "propagation"],
    extras: &[],
};

const PROPAGATIONS: &[(&str, Propagation)] = &[
    ("None", Propagation::None),
    ("HostToContainer", Propagation::HostToContainer),
    ("Bidirectional", Propagation::Bidirectional),
];

pub fn read_all(reader: &mut Reader, field: Option<Field>) -> Vec<Mount> {
    let mut mounts: Vec<Mount> = Vec::new();
    for item in reader.list(field) {
        let Some(mount) = read(reader, item) else { continue };
        reader.check(item.line(), add(&mut mounts, mount));
    }
    mounts
}

pub fn add(mounts: &mut Vec<Mount>, mount: Mount) -> Result<(), String> {
    let target = Path::new(&mount.container_path);
    if mounts.iter().any(|other| Path::new(&other.container_path) == target) {
        return Err(format!("this node already has a mount at {target:?}"));
    }
    mounts.push(mount);
    Ok(())
}

/// Returns whether something can be mounted at this path of a node.
pub fn is_target(path: &str) -> bool {
    path.starts_with('/') && path != "/" && !path.contains(':')
}

fn read(reader: &mut Reader, item: Field) -> Option<Mount> {
    let fields = reader.section(item, &MOUNT)?;
    let read_only = reader.boolean(fields.get("readOnly")).unwrap_or(false);
    let selinux_relabel = reader.boolean(fields.get("selinuxRelabel")).unwrap_or(false);
    let propagation = reader.choice(fields.get("propagation"), PROPAGATIONS);
    let propagation = propagation.unwrap_or(Propagation::None);

    let line = fields.get("hostPath").map_or(item.line(), |field| field.line());
    let source = reader.text(fields.get("hostPath")).unwrap_or_default();
    if source.is_empty() {
        reader.warn(line, "`hostPath` is empty, so the working directory is mounted");
    } else if source.contains('$')
        || (source.starts_with('~') && !Path::new(&source).starts_with("~"))
    {
        reader.warn(
            line,
            "`~user` and variables are not expanded in `hostPath`; write the full path",
        );
    }
    let host_path = reader.check(line, host_path(&source));

    let field = reader.require(&fields, "containerPath", item.line())?;
    let container_path = reader.text(Some(field))?;
    if !is_target(&container_path) {
        reader.fault(field.line(), "`containerPath` takes an absolute path below `/`, with no `:`");
    }
    Some(Mount { host_path: host_path?, container_path, read_only, selinux_relabel, propagation })
}

pub fn host_path(text: &str) -> Result<PathBuf, String> {
    if cfg!(unix) && text.contains(':') {
        return Err("`hostPath` cannot hold a `:`; mount a link to that path instead".to_owned());
    }
    absolute(text)
}

/// Expands `~`, and resolves against the working directory without following links, as kind does.
pub fn absolute(text: &str) -> Result<PathBuf, String> {
    // On Windows, a path such as /var/run/docker.sock means that of the engine's machine.
    if Path::new(text).is_absolute() || text.starts_with('/') {
        return Ok(text.into());
    }
    let (mut path, rest) = match Path::new(text).strip_prefix("~") {
        Ok(rest) => {
            let home = std::env::home_dir().filter(|home| home.is_absolute());
            (
                home.ok_or_else(|| {
                    format!("{text:?} is in the home directory, and HOME names none")
                })?,
                rest,
            )
        }
        Err(_) => {
            let here = std::env::current_dir();
            (
                here.map_err(|error| {
                    format!("{text:?} is relative to the working directory: {error}")
                })?,
                Path::new(text),
            )
        }
    };
    for component in rest.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = path.pop(),
            name => path.push(name),
        }
    }
    Ok(path)
}

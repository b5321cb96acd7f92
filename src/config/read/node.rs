//! The `nodes` section.

use super::flags::NodeFlags;
use super::ports::Claims;
use super::reader::{Field, Fields, Reader, Section};
use super::source::NO_LINE;
use super::{devices, engines, mounts, patch, ports, scheduling};
use crate::config::spec::{
    ClusterName, EngineSpec, IpFamily, MAX_NODES, Networking, NodeSpec, Role, names,
};

pub const NODE: Section = Section {
    place: "in a node",
    fields: &[
        "role",
        "image",
        "labels",
        "extraMounts",
        "extraPortMappings",
        "kubeadmConfigPatches",
        "kubeadmConfigPatchesJSON6902",
    ],
    extras: &["replicas", "taints", "resources", "schedulable", "devices", "engine"],
};

/// Reads the nodes in the file's order. `image` replaces the image of each.
pub fn read_all(
    reader: &mut Reader,
    field: Option<Field>,
    cluster: &ClusterName,
    networking: &Networking,
    image: Option<&str>,
    engines: &[EngineSpec],
    flags: &NodeFlags,
) -> Vec<NodeSpec> {
    let line = field.map_or(NO_LINE, |field| field.line());
    let items = reader.list(field);
    if let Some(excess) = items.get(MAX_NODES) {
        let count = items.len();
        reader.fault(excess.line(), format!("{count} nodes are over the limit of {MAX_NODES}"));
    }
    let items = items.into_iter().take(MAX_NODES);
    let sections: Vec<_> = items.filter_map(|item| reader.section(item, &NODE)).collect();

    let mut claims = Claims::new(networking);
    let mut nodes: Vec<NodeSpec> = Vec::new();
    let mut add = |reader: &mut Reader, model: &NodeSpec, port_lines: &[usize], count| {
        for _ in 0..count {
            let number = nodes.iter().filter(|node| node.role == model.role).count() + 1;
            let name = names::node_name(cluster, model.role, number);
            for (port, line) in model.ports.iter().zip(port_lines) {
                reader.check(*line, claims.add(&name, port, *line));
            }
            nodes.push(NodeSpec { name, ..model.clone() });
        }
    };
    let mut room = MAX_NODES;
    for fields in &sections {
        let (model, port_lines) = read(reader, fields, networking.ip_family, image, engines);
        let count = read_replicas(reader, fields, room);
        add(reader, &model, &port_lines, count);
        room -= count;
    }
    if sections.is_empty() {
        let (model, _) = read(reader, &Fields::default(), networking.ip_family, image, engines);
        let (control_planes, workers) = counts(reader, flags);
        add(reader, &model, &[], control_planes);
        add(reader, &NodeSpec { role: Role::Worker, ..model }, &[], workers);
    } else if flags.control_planes.or(flags.workers).is_some() {
        reader.fault(
            line,
            "the config lists its nodes; drop either `nodes` or --workers and --control-planes",
        );
    }

    for node in nodes.iter_mut().filter(|node| node.role != Role::Etcd) {
        for mount in &flags.mounts {
            let twice = || format!("--mount names {}, which has a mount", mount.container_path);
            reader
                .check(NO_LINE, mounts::add(&mut node.mounts, mount.clone()).map_err(|_| twice()));
        }
    }
    match nodes.iter_mut().find(|node| node.role == Role::ControlPlane) {
        Some(first) => {
            for port in flags.ports.iter().map(|port| port.mapping(networking.ip_family)) {
                reader.check(NO_LINE, claims.add(&first.name, &port, NO_LINE));
                first.ports.push(port);
            }
        }
        None => reader.fault(line, "`nodes` has no control plane; add `- role: control-plane`"),
    }
    nodes
}

/// Returns how many control planes and workers the flags ask for.
fn counts(reader: &mut Reader, flags: &NodeFlags) -> (usize, usize) {
    let control_planes = flags.control_planes.unwrap_or(1);
    let workers = flags.workers.unwrap_or(0);
    match control_planes.saturating_add(workers) {
        _ if control_planes == 0 => reader.fault(NO_LINE, "--control-planes must be 1 or more"),
        ..=MAX_NODES => return (control_planes, workers),
        count => reader.fault(NO_LINE, format!("{count} nodes are over the limit of {MAX_NODES}")),
    }
    (1, 0)
}

/// Reads a node without a name, and the line of each of its ports.
fn read(
    reader: &mut Reader,
    fields: &Fields,
    family: IpFamily,
    image: Option<&str>,
    engines: &[EngineSpec],
) -> (NodeSpec, Vec<usize>) {
    let role = read_role(reader, fields.get("role")).unwrap_or(Role::ControlPlane);
    let own_image = reader.text(fields.get("image")).filter(|_| image.is_none());
    if let Some((image, field)) = own_image.as_ref().zip(fields.get("image")) {
        reader.check(field.line(), names::check_image(image));
    }
    let items = reader.list(fields.get("extraPortMappings")).into_iter();
    let (ports, lines) =
        items.filter_map(|item| Some((ports::read(reader, item, family)?, item.line()))).unzip();
    if let Some(field) = fields.get("schedulable").filter(|_| role != Role::ControlPlane) {
        reader
            .fault(field.line(), "`schedulable` is for control planes; give other nodes `taints`");
    }
    let node = NodeSpec {
        name: String::new(),
        role,
        image: image.map(str::to_owned).or(own_image),
        labels: reader.map(fields.get("labels"), Reader::text, |k, v| names::check_label(k, v)),
        mounts: mounts::read_all(reader, fields.get("extraMounts")),
        ports,
        kubeadm_patches: patch::read_kubeadm(reader, fields),
        schedulable: reader.boolean(fields.get("schedulable")).unwrap_or(false),
        taints: scheduling::read_taints(reader, fields.get("taints")),
        resources: scheduling::read_resources(reader, fields.get("resources")),
        devices: devices::read_all(reader, fields.get("devices")),
        engine: engines::read_choice(reader, fields.get("engine"), engines),
    };
    (node, lines)
}

pub fn read_role(reader: &mut Reader, field: Option<Field>) -> Option<Role> {
    let mut roles = Role::ALL.map(|role| (role.name(), role)).to_vec();
    if field?.node.text() == Some(Role::Etcd.name()) {
        reader.needs_own_format(field?.line(), "role `etcd`");
    } else if reader.kind_format.is_some() {
        roles.retain(|(_, role)| *role != Role::Etcd);
    }
    reader.choice(field, &roles)
}

/// Reads `replicas`, and returns at most `room`.
fn read_replicas(reader: &mut Reader, fields: &Fields, room: usize) -> usize {
    let field = fields.get("replicas");
    let count = field.map_or(Some(1), |field| usize::try_from(field.node.number()?.as_u64()?).ok());
    let line = field.map_or(NO_LINE, |field| field.line());
    match count {
        Some(count) if count <= room => return count,
        Some(_) => reader.fault(line, format!("the nodes are over the limit of {MAX_NODES}")),
        None => reader.fault(line, "`replicas` takes a whole number without quotes"),
    }
    room.min(1)
}

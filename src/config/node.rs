//! The `nodes` section, with its mounts and port mappings.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Component, Path, PathBuf};

use super::reader::{Field, Fields, Reader, Section};
use super::source::NO_LINE;
use super::{
    ClusterName, HostPort, IpFamily, Mount, Networking, NodeSpec, PortMapping, Propagation,
    Protocol, Role, devices, names, patch, scheduling,
};

pub const MAX_NODES: usize = 250;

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
    extras: &["replicas", "taints", "resources", "schedulable", "devices"],
};

pub const MOUNT: Section = Section {
    place: "in an item of `extraMounts`",
    fields: &["hostPath", "containerPath", "readOnly", "selinuxRelabel", "propagation"],
    extras: &[],
};

pub const PORT: Section = Section {
    place: "in an item of `extraPortMappings`",
    fields: &["containerPort", "hostPort", "listenAddress", "protocol"],
    extras: &[],
};

const PROPAGATIONS: &[(&str, Propagation)] = &[
    ("None", Propagation::None),
    ("HostToContainer", Propagation::HostToContainer),
    ("Bidirectional", Propagation::Bidirectional),
];

const PROTOCOLS: &[(&str, Protocol)] =
    &[("TCP", Protocol::Tcp), ("UDP", Protocol::Udp), ("SCTP", Protocol::Sctp)];

/// Reads the nodes in the file's order. `image` replaces the image of each.
pub fn read_all(
    reader: &mut Reader,
    field: Option<Field>,
    cluster: &ClusterName,
    networking: &Networking,
    image: Option<&str>,
) -> Vec<NodeSpec> {
    let line = field.map_or(NO_LINE, |field| field.line());
    let items = reader.list(field);
    if let Some(excess) = items.get(MAX_NODES) {
        let count = items.len();
        reader.fault(excess.line(), format!("{count} nodes are over the limit of {MAX_NODES}"));
    }
    let items = items.into_iter().take(MAX_NODES);
    let mut sections: Vec<_> = items.filter_map(|item| reader.section(item, &NODE)).collect();
    if sections.is_empty() {
        sections.push(Fields::default());
    }

    let mut claims = Claims::new(networking);
    let mut nodes: Vec<NodeSpec> = Vec::new();
    for fields in sections {
        let (model, port_lines) = read(reader, &fields, networking.ip_family, image);
        for _ in 0..read_replicas(reader, &fields, MAX_NODES - nodes.len()) {
            let number = nodes.iter().filter(|node| node.role == model.role).count() + 1;
            let name = names::node_name(cluster, model.role, number);
            for (port, line) in model.ports.iter().zip(&port_lines) {
                reader.check(*line, claims.add(&name, port, *line));
            }
            nodes.push(NodeSpec { name, ..model.clone() });
        }
    }
    if nodes.iter().all(|node| node.role != Role::ControlPlane) {
        reader.fault(line, "`nodes` has no control plane; add `- role: control-plane`");
    }
    nodes
}

/// A node without a name, and the line of each of its ports.
fn read(
    reader: &mut Reader,
    fields: &Fields,
    family: IpFamily,
    image: Option<&str>,
) -> (NodeSpec, Vec<usize>) {
    let role = read_role(reader, fields.get("role")).unwrap_or(Role::ControlPlane);
    let own_image = reader.text(fields.get("image")).filter(|_| image.is_none());
    if let Some((image, field)) = own_image.as_ref().zip(fields.get("image")) {
        reader.check(field.line(), names::check_image(image));
    }
    let items = reader.list(fields.get("extraPortMappings")).into_iter();
    let (ports, lines) =
        items.filter_map(|item| Some((read_port(reader, item, family)?, item.line()))).unzip();
    if let Some(field) = fields.get("schedulable").filter(|_| role != Role::ControlPlane) {
        reader
            .fault(field.line(), "`schedulable` is for control planes; give other nodes `taints`");
    }
    let node = NodeSpec {
        name: String::new(),
        role,
        image: image.map(str::to_owned).or(own_image),
        labels: reader.map(fields.get("labels"), Reader::text, |k, v| names::check_label(k, v)),
        mounts: read_mounts(reader, fields.get("extraMounts")),
        ports,
        kubeadm_patches: patch::read_kubeadm(reader, fields),
        schedulable: reader.boolean(fields.get("schedulable")).unwrap_or(false),
        taints: scheduling::read_taints(reader, fields.get("taints")),
        resources: scheduling::read_resources(reader, fields.get("resources")),
        devices: devices::read_all(reader, fields.get("devices")),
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

/// At most `room`.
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

fn read_mounts(reader: &mut Reader, field: Option<Field>) -> Vec<Mount> {
    let mut mounts: Vec<Mount> = Vec::new();
    for item in reader.list(field) {
        let Some(mount) = read_mount(reader, item) else { continue };
        let target = Path::new(&mount.container_path);
        if mounts.iter().any(|other| Path::new(&other.container_path) == target) {
            reader.fault(item.line(), format!("this node already has a mount at {target:?}"));
        }
        mounts.push(mount);
    }
    mounts
}

fn read_mount(reader: &mut Reader, item: Field) -> Option<Mount> {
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
    if !container_path.starts_with('/') || container_path == "/" || container_path.contains(':') {
        reader.fault(field.line(), "`containerPath` takes an absolute path below `/`, with no `:`");
    }
    Some(Mount { host_path: host_path?, container_path, read_only, selinux_relabel, propagation })
}

fn host_path(text: &str) -> Result<PathBuf, String> {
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

fn read_port(reader: &mut Reader, item: Field, family: IpFamily) -> Option<PortMapping> {
    let fields = reader.section(item, &PORT)?;
    let everywhere = match family {
        IpFamily::Ipv6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    let host_port = reader.host_port(fields.get("hostPort")).unwrap_or(HostPort::Free);
    let listen_address = reader.address(fields.get("listenAddress")).unwrap_or(everywhere);
    let protocol = fields.get("protocol").and_then(|field| {
        let text = reader.text(Some(field))?.to_uppercase();
        reader.choose(field, &text, PROTOCOLS)
    });
    let protocol = protocol.unwrap_or(Protocol::Tcp);
    let container_port = reader.require(&fields, "containerPort", item.line());
    let container_port = reader.port(container_port)?;
    Some(PortMapping { container_port, host_port, listen_address, protocol })
}

/// The fixed host ports that the config has used so far.
struct Claims(Vec<Claim>);

struct Claim {
    port: u16,
    protocol: Protocol,
    address: IpAddr,
    /// The node and its line, or `None` for the API server.
    owner: Option<(String, usize)>,
}

impl Claims {
    fn new(networking: &Networking) -> Self {
        let HostPort::Fixed(port) = networking.api_server_port else { return Self(Vec::new()) };
        let address = networking.api_server_address;
        Self(vec![Claim { port, protocol: Protocol::Tcp, address, owner: None }])
    }

    fn add(&mut self, node: &str, mapping: &PortMapping, line: usize) -> Result<(), String> {
        let &PortMapping { host_port, listen_address: address, protocol, .. } = mapping;
        let HostPort::Fixed(port) = host_port else { return Ok(()) };
        let clashes = |other: &&Claim| {
            // Within a node, kind lets a wildcard of one family clash with the other family too.
            let same_node = other.owner.as_ref().is_some_and(|(owner, _)| owner == node);
            let comparable = same_node || other.address.is_ipv4() == address.is_ipv4();
            let wildcard = other.address.is_unspecified() || address.is_unspecified();
            (other.port, other.protocol) == (port, protocol)
                && (other.address == address || wildcard && comparable)
        };
        if let Some(other) = self.0.iter().find(clashes) {
            let owner = match &other.owner {
                Some((node, line)) => format!("{node} on line {line}"),
                None => "`apiServerPort`".to_owned(),
            };
            return Err(format!(
                "host port {port} is already used by {owner}; change `hostPort` or `listenAddress`"
            ));
        }
        self.0.push(Claim { port, protocol, address, owner: Some((node.to_owned(), line)) });
        Ok(())
    }
}

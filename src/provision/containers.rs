//! The containers that a spec asks for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};

use ipnet::IpNet;
use rand::Rng;

use super::Env;
use crate::base::error::{Hint, Result, eyre};
use crate::config::{
    ClusterSpec, HostPort, IpFamily, Mount, NodeSpec, PortMapping, Propagation, Protocol, Role,
};
use crate::engine::{
    Bind, Container, ContainerSpec, Engine, Network, Port, Privileges, Volume, VolumeMount,
};
use crate::render::kubeadm::API_PORT;
use crate::render::paths::SHARED;
use crate::state::{Group, HostSettings, NETWORK_VARIABLE, Roster, labels, shared};

/// Nodes mount their engine's roster only so that `docker volume prune` leaves it.
const ROSTER: &str = "/mnt/kindrs-roster";

/// What a container needs to know beyond the spec.
pub struct Placement<'a> {
    pub host: &'a HostSettings,
    pub subnets: &'a [IpNet],
    pub run: &'a str,
}

/// A container whose free host ports are not chosen yet.
pub struct Draft {
    pub container: ContainerSpec,
    pub ports: Vec<PortMapping>,
}

/// Returns the draft of the node or load balancer with this name.
pub fn named(spec: &ClusterSpec, name: &str, image: &str, at: &Placement<'_>) -> Draft {
    match spec.node(name) {
        Some(own) => node(spec, own, image, at),
        None => load_balancer(spec, image, at),
    }
}

pub fn node(spec: &ClusterSpec, node: &NodeSpec, image: &str, at: &Placement<'_>) -> Draft {
    let mut container = base(spec, &node.name, node.role.into(), image, at);
    container.privileges = Privileges::Node;
    container.millicores = node.resources.millicores;
    container.memory_bytes = node.resources.memory_bytes;
    container.tmpfs = vec!["/tmp".into(), "/run".into()];
    container.volumes = vec!["/var".into()];
    container.binds = node.mounts.iter().map(bind).collect();
    // The user's own mounts win over ours; the engine refuses two at one path.
    let taken =
        |path: &str| node.mounts.iter().any(|m| m.container_path.trim_end_matches('/') == path);
    container.tmpfs.retain(|path| !taken(path));
    container.volumes.retain(|path| !taken(path));
    if !taken("/lib/modules") {
        let path = "/lib/modules".to_owned();
        container.binds.push(Bind {
            host: path.clone(),
            container: path,
            options: vec!["ro".into()],
        });
    }
    if let Some(name) = at.host.shared_volume.as_ref().filter(|_| !taken(SHARED)) {
        let Volume { name, labels } = shared::volume(name, spec.name.as_str());
        let name = Some(name);
        let path = SHARED.to_owned();
        container.volume_mounts.push(VolumeMount { name, path, read_only: false, labels });
    }
    if let Some(roster) = Roster::of(spec, &at.host.network) {
        let Volume { name, labels } = roster.volume();
        let name = Some(name);
        let path = ROSTER.to_owned();
        container.volume_mounts.push(VolumeMount { name, path, read_only: true, labels });
    }
    container.devices = node.devices.iter().map(ToString::to_string).collect();
    container.env = at.host.node_env(spec, at.subnets);
    if let Some(domains) = &spec.networking.dns_search {
        container.env.push(("KIND_DNS_SEARCH".into(), domains.join(" ")));
    }
    let mut ports = Vec::new();
    if node.role == Role::ControlPlane {
        container.env.push(("KUBECONFIG".into(), "/etc/kubernetes/admin.conf".into()));
        let mut api = api_port(spec);
        if spec.has_load_balancer() {
            api.host_port = HostPort::Free;
            api.listen_address = match spec.networking.ip_family {
                // It stands in for the load balancer while that one's engine is away.
                _ if spec.spans_engines() && api.listen_address.is_unspecified() => {
                    api.listen_address
                }
                IpFamily::Ipv6 => Ipv6Addr::LOCALHOST.into(),
                IpFamily::Ipv4 | IpFamily::Dual => Ipv4Addr::LOCALHOST.into(),
            };
        }
        ports.push(api);
    }
    ports.extend(node.ports.iter().cloned());
    Draft { container, ports }
}

pub fn load_balancer(spec: &ClusterSpec, image: &str, at: &Placement<'_>) -> Draft {
    let mut container = base(spec, &spec.load_balancer_name(), Group::LoadBalancer, image, at);
    // HAProxy's own signal to end. The official image's would wait for every open connection.
    container.stop_signal = Some("SIGTERM".into());
    Draft { container, ports: vec![api_port(spec)] }
}

fn base(
    spec: &ClusterSpec,
    name: &str,
    group: Group,
    image: &str,
    at: &Placement<'_>,
) -> ContainerSpec {
    let mut container = ContainerSpec {
        name: name.to_owned(),
        hostname: Some(name.to_owned()),
        image: image.to_owned(),
        labels: labels::for_member(&spec.name, group, at.run),
        network: Some(at.host.network.clone()),
        // systemd's console lines reach the container's log only through a terminal.
        tty: true,
        ..ContainerSpec::default()
    };
    if spec.networking.ip_family != IpFamily::Ipv4 {
        container.sysctls.insert("net.ipv6.conf.all.disable_ipv6".into(), "0".into());
        container.sysctls.insert("net.ipv6.conf.all.forwarding".into(), "1".into());
    }
    container
}

fn api_port(spec: &ClusterSpec) -> PortMapping {
    PortMapping {
        container_port: API_PORT,
        host_port: spec.networking.api_server_port,
        listen_address: spec.networking.api_server_address,
        protocol: Protocol::Tcp,
    }
}

fn bind(mount: &Mount) -> Bind {
    let options = [
        (mount.read_only, "ro"),
        (mount.selinux_relabel, "Z"),
        (mount.propagation == Propagation::HostToContainer, "rslave"),
        (mount.propagation == Propagation::Bidirectional, "rshared"),
    ];
    Bind {
        host: mount.host_path.to_string_lossy().into_owned(),
        container: mount.container_path.clone(),
        options: options.iter().filter(|(on, _)| *on).map(|(_, name)| (*name).to_owned()).collect(),
    }
}

impl Draft {
    /// Returns the container's spec with its ports. `free` chooses a host port on the given address.
    pub fn with_ports(&self, free: impl Fn(IpAddr) -> Option<u16>) -> ContainerSpec {
        let port = |mapping: &PortMapping| Port {
            container: mapping.container_port,
            protocol: match mapping.protocol {
                Protocol::Tcp => "tcp",
                Protocol::Udp => "udp",
                Protocol::Sctp => "sctp",
            }
            .to_owned(),
            host_ip: mapping.listen_address,
            host_port: match mapping.host_port {
                HostPort::Free => free(mapping.listen_address),
                HostPort::Ephemeral => None,
                HostPort::Fixed(port) => Some(port),
            },
        };
        ContainerSpec { ports: self.ports.iter().map(port).collect(), ..self.container.clone() }
    }

    /// Asks for the ports that were once chosen for `old`, except those in `taken`.
    pub fn keep_ports(&mut self, old: &Container, taken: &[u16]) {
        let mut had: Vec<_> =
            old.ports.iter().filter(|p| !taken.iter().any(|t| p.host_port == Some(*t))).collect();
        let wanted = self.with_ports(|_| None).ports;
        had.retain(|old| !wanted.contains(old));
        for (mapping, new) in self.ports.iter_mut().zip(wanted) {
            let is_it = |old: &&Port| Port { host_port: None, ..(*old).clone() } == new;
            if mapping.host_port == HostPort::Free
                && let Some(port) =
                    had.iter().position(is_it).and_then(|at| had.remove(at).host_port)
            {
                mapping.host_port = HostPort::Fixed(port);
            }
        }
    }

    /// Spares the engine filling a `/var` that a snapshot will replace. Podman is untested with that.
    pub fn expect_snapshot(&mut self, engine: &Engine) {
        if !engine.facts().podman {
            self.container.leave_empty("/var");
        }
    }

    pub fn has_free_ports(&self) -> bool {
        self.ports.iter().any(|port| port.host_port == HostPort::Free)
    }
}

/// Returns a port that is probably free. It lies below the range that kernels give to outgoing
/// connections, so it is likely to be free again when the cluster is next started. The engine may
/// be on another machine, so only its own attempt to bind is proof.
pub fn free_port(address: IpAddr) -> u16 {
    let candidate = || rand::thread_rng().gen_range(20000..30000);
    let bindable = |port: &u16| TcpListener::bind((address, *port)).is_ok();
    std::iter::repeat_with(candidate).take(20).find(bindable).unwrap_or_else(candidate)
}

/// Returns the image of an existing container, whatever its name stands for by now.
pub async fn same_image(engine: &Engine, container: &Container) -> Result<String> {
    let named = engine.inspect_image(&container.image).await?;
    let same = named.is_some_and(|image| image.id == container.image_id);
    Ok(if same { &container.image } else { &container.image_id }.clone())
}

/// Creates the shared volume. A container would make it too, but Podman would leave out its label,
/// and fail for two at once.
pub async fn ensure_shared_volume(env: &Env, host: &HostSettings) -> Result<()> {
    let Some(name) = &host.shared_volume else { return Ok(()) };
    env.engine.create_volume(&shared::volume(name, &env.name)).await.map(drop)
}

/// Makes the nodes' network if it is missing, and checks that it suits the spec.
pub async fn network(env: &Env, spec: &ClusterSpec, host: &HostSettings) -> Result<Network> {
    let network = match Roster::of(spec, &host.network) {
        Some(roster) => roster.establish(&env.engine, spec.networking.encrypt_overlay).await?,
        None => env.engine.ensure_network(&host.network).await?,
    };
    let name = &network.name;
    if spec.networking.ip_family != IpFamily::Ipv4 && !network.ipv6 {
        return Err(eyre!("the cluster needs IPv6, and the network {name:?} has none").hint(
            format!(
                "enable IPv6 on the engine's host and remove that network, or name another in \
             {NETWORK_VARIABLE}"
            ),
        ));
    }
    let networking = &spec.networking;
    for subnet in networking.pod_subnets.iter().chain(&networking.service_subnets) {
        let overlaps = |own: &&ipnet::IpNet| own.contains(subnet) || subnet.contains(*own);
        if let Some(own) = network.subnets.iter().find(overlaps) {
            env.events().warn(format!(
                "the cluster's subnet {subnet} overlaps {own} of the network {name:?}; if nodes \
                 cannot reach each other, change networking.podSubnet or serviceSubnet"
            ));
        }
    }
    Ok(network)
}

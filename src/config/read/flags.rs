//! Nodes as the command line describes them, without a config or on top of one.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

use super::mounts;
use crate::config::spec::{HostPort, IpFamily, Mount, PortMapping, Propagation, Protocol};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFlags {
    pub control_planes: Option<usize>,
    pub workers: Option<usize>,
    /// The ports that the first control plane publishes.
    pub ports: Vec<PublishedPort>,
    /// The mounts for every node but etcd's.
    pub mounts: Vec<Mount>,
}

/// A port of the form `[ADDRESS:]HOST:NODE[/PROTOCOL]`, as `docker run` takes it.
#[derive(Clone, Debug, PartialEq)]
pub struct PublishedPort {
    address: Option<IpAddr>,
    host: NonZeroU16,
    node: NonZeroU16,
    protocol: Protocol,
}

impl PublishedPort {
    pub(super) fn mapping(&self, family: IpFamily) -> PortMapping {
        PortMapping {
            container_port: self.node.get(),
            host_port: HostPort::Fixed(self.host.get()),
            listen_address: self.address.unwrap_or(family.loopback()),
            protocol: self.protocol,
        }
    }
}

impl FromStr for PublishedPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains(":svc/") || text.contains(":service/") {
            return Err("publish a Service once it exists, with `kindrs create port`");
        }
        if text.contains('@') {
            return Err("leave out the part from `@` on; the first control plane gets the port");
        }
        let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let protocol = match &*protocol.to_lowercase() {
            "tcp" => Protocol::Tcp,
            "udp" => Protocol::Udp,
            "sctp" => Protocol::Sctp,
            _ => return Err("the protocol is tcp, udp or sctp"),
        };
        let parsed = ports.rsplit_once(':').and_then(|(host, node)| {
            let (address, host) = match host.parse::<SocketAddr>() {
                Ok(socket) => (Some(socket.ip()), NonZeroU16::new(socket.port())?),
                Err(_) => (None, host.parse().ok()?),
            };
            Some(Self { address, host, node: node.parse().ok()?, protocol })
        });
        parsed.ok_or("expected two ports from 1 to 65535, as in 8080:30080 or 0.0.0.0:53:30053/udp")
    }
}

/// Parses `HOST:NODE[:ro]`.
impl FromStr for Mount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let paths = text.strip_suffix(":ro").or(text.strip_suffix(":rw")).unwrap_or(text);
        // From the right, as a path on Windows has a colon of its own.
        let parts = paths.rsplit_once(':');
        let (host, node) =
            parts.filter(|(host, node)| !host.is_empty() && mounts::is_target(node)).ok_or(
                "expected a path here and an absolute one in the nodes, as in ./data:/data:ro",
            )?;
        Ok(Self {
            host_path: mounts::host_path(host)?,
            container_path: node.to_owned(),
            read_only: text.ends_with(":ro"),
            selinux_relabel: false,
            propagation: Propagation::None,
        })
    }
}

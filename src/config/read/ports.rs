//! A node's `extraPortMappings`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::reader::{Field, Reader, Section};
use super::source::NO_LINE;
use crate::config::spec::{HostPort, IpFamily, Networking, PortMapping, Protocol};

pub const PORT: Section = Section {
    place: "in an item of `extraPortMappings`",
    fields: &["containerPort", "hostPort", "listenAddress", "protocol"],
    extras: &[],
};

const PROTOCOLS: &[(&str, Protocol)] =
    &[("TCP", Protocol::Tcp), ("UDP", Protocol::Udp), ("SCTP", Protocol::Sctp)];

pub fn read(reader: &mut Reader, item: Field, family: IpFamily) -> Option<PortMapping> {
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
pub struct Claims(Vec<Claim>);

struct Claim {
    port: u16,
    protocol: Protocol,
    address: IpAddr,
    /// The node and its line, or `None` for the API server.
    owner: Option<(String, usize)>,
}

impl Claims {
    pub fn new(networking: &Networking) -> Self {
        let HostPort::Fixed(port) = networking.api_server_port else { return Self(Vec::new()) };
        let address = networking.api_server_address;
        Self(vec![Claim { port, protocol: Protocol::Tcp, address, owner: None }])
    }

    pub fn add(&mut self, node: &str, mapping: &PortMapping, line: usize) -> Result<(), String> {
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
                Some((_, NO_LINE)) => "another --publish".to_owned(),
                Some((node, line)) => format!("{node} on line {line}"),
                None => "`apiServerPort`".to_owned(),
            };
            let field = if line == NO_LINE { "--publish" } else { "`hostPort` or `listenAddress`" };
            return Err(format!("host port {port} is already used by {owner}; change {field}"));
        }
        self.0.push(Claim { port, protocol, address, owner: Some((node.to_owned(), line)) });
        Ok(())
    }
}

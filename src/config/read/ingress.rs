//! The section `ingress`, and the flag that stands for it.

use std::num::NonZeroU16;
use std::str::FromStr;

use super::reader::{Field, Reader, Section};
use crate::config::spec::{Ingress, IngressPorts};

pub const INGRESS: Section = Section {
    place: "under `ingress`",
    fields: &[],
    extras: &["httpPort", "httpsPort", "listenAddress"],
};

const SAME_PORT: &str = "HTTP and HTTPS need a port each";

impl FromStr for IngressPorts {
    type Err = &'static str;

    /// Empty text names no port.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let port = |text: &str| match text.trim() {
            "" => Ok(None),
            text => text.parse().map(|port: NonZeroU16| Some(port.get())),
        };
        let (http, https) = text.split_once(',').unwrap_or((text, ""));
        let (Ok(http_port), Ok(https_port)) = (port(http), port(https)) else {
            return Err("expected the host's ports for HTTP and HTTPS, as in --ingress=8080,8443");
        };
        Some(Self { http_port, https_port }).filter(|ports| !ports.clash()).ok_or(SAME_PORT)
    }
}

/// Reads `ingress`. The ports that `flag` names override those of the config.
pub fn read(
    reader: &mut Reader,
    field: Option<Field>,
    flag: Option<IngressPorts>,
) -> Option<Ingress> {
    let written = field.and_then(|field| read_section(reader, field));
    let Some(flag) = flag else { return written };
    let written = written.unwrap_or_default();
    let ports = if flag == IngressPorts::default() { written.ports } else { flag };
    Some(Ingress { ports, ..written })
}

fn read_section(reader: &mut Reader, field: Field) -> Option<Ingress> {
    if let Some(is_wanted) = field.node.boolean() {
        return is_wanted.then(Ingress::default);
    }
    let fields = reader.section(field, &INGRESS)?;
    let [http_port, https_port] =
        ["httpPort", "httpsPort"].map(|name| reader.port(fields.get(name)));
    let ports = IngressPorts { http_port, https_port };
    if ports.clash() {
        reader.fault(field.line(), SAME_PORT);
    }
    let address = reader.address(fields.get("listenAddress"));
    Some(Ingress { ports, listen_address: address.unwrap_or(Ingress::default().listen_address) })
}

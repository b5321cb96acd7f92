//! The section `ingress`, and the flag that stands for it.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::reader::{Field, Reader, Section};

pub const INGRESS: Section = Section {
    place: "under `ingress`",
    fields: &[],
    extras: &["httpPort", "httpsPort", "listenAddress"],
};

const SAME_PORT: &str = "HTTP and HTTPS need a port each";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ingress {
    #[serde(flatten)]
    pub ports: IngressPorts,
    pub listen_address: IpAddr,
}

/// On the host. None is the scheme's usual port if that can be had, or else a free one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IngressPorts {
    pub http_port: Option<u16>,
    pub https_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub const ALL: [Self; 2] = [Self::Http, Self::Https];

    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    pub fn usual_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}

impl Default for Ingress {
    fn default() -> Self {
        Self { ports: IngressPorts::default(), listen_address: Ipv4Addr::LOCALHOST.into() }
    }
}

impl IngressPorts {
    pub fn of(self, scheme: Scheme) -> Option<u16> {
        match scheme {
            Scheme::Http => self.http_port,
            Scheme::Https => self.https_port,
        }
    }

    fn clash(self) -> bool {
        self.http_port.is_some() && self.http_port == self.https_port
    }
}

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

/// The ports that the `flag` names win.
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

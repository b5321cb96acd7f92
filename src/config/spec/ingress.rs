//! Where the ingress controller listens on the host.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ingress {
    #[serde(flatten)]
    pub ports: IngressPorts,
    pub listen_address: IpAddr,
}

/// The host's ports. `None` asks for the scheme's usual port, or a free one if that is taken.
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

    pub(crate) fn clash(self) -> bool {
        self.http_port.is_some() && self.http_port == self.https_port
    }
}

//! Rules that leave the API open to a cluster's own nodes and pods, and to nobody else.

use std::net::IpAddr;

use askama::Template;
use ipnet::IpNet;

use super::kubeadm::Effective;
use crate::base::error::Result;

pub struct ClosedApi {
    /// The subnets of the nodes' network.
    pub(super) subnets: Vec<IpNet>,
    /// Connections from the host and through published ports come from these addresses.
    pub(super) gateways: Vec<IpAddr>,
}

#[derive(Template)]
#[template(path = "closed-api.nft", escape = "none")]
struct Rules<'a> {
    closed: &'a ClosedApi,
    effective: &'a Effective,
}

impl ClosedApi {
    pub fn new(subnets: &[IpNet], gateways: &[IpAddr]) -> Self {
        Self { subnets: subnets.into(), gateways: gateways.into() }
    }

    /// Renders the nftables rules of a control plane.
    pub fn rules(&self, effective: &Effective) -> Result<String> {
        Ok(Rules { closed: self, effective }.render()? + "\n")
    }
}

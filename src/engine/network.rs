//! The network that all clusters share, made as kind makes it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use bollard::models::{self, Ipam, IpamConfig, NetworkCreateRequest, NetworkInspect};
use bollard::query_parameters::ListNetworksOptions;
use ipnet::{IpNet, Ipv6Net};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::Engine;
use super::request::{call, found, refused_with};
use crate::base::deadline;
use crate::base::error::{Hint, Result, eyre};

const MTU: &str = "com.docker.network.driver.mtu";
const MASQUERADE: &str = "com.docker.network.bridge.enable_ip_masquerade";
const SUBNET_ATTEMPTS: i32 = 5;
/// The phrases by which Docker and Podman say that a subnet is in use.
const SUBNET_IN_USE: [&str; 3] = ["pool overlaps", "have overlapping", "already used on the host"];

#[derive(Clone, Debug)]
pub struct Network {
    pub name: String,
    pub subnets: Vec<IpNet>,
    /// An overlay has no gateway.
    pub gateways: Vec<IpAddr>,
    pub ipv6: bool,
    pub mtu: Option<u32>,
}

impl Engine {
    /// Uses the network as it is, or creates it, with IPv6 where the host has that.
    pub async fn ensure_network(&self, name: &str) -> Result<Network> {
        let mut attempt = 0;
        let mut ipv6 = true;
        let patience = Instant::now() + deadline::secs(20);
        while attempt < SUBNET_ATTEMPTS {
            if let Some(network) = self.sole_network(name).await? {
                return Ok(network);
            }
            let subnet = private_subnet(name, attempt);
            let Err(error) = self.create_network(name, ipv6.then_some(subnet)).await else { break };
            if refused_with(&error, &["already exists"]) {
                break;
            } else if refused_with(&error, &SUBNET_IN_USE) {
                // A client that is creating this network now holds its subnet before it is listed.
                if Instant::now() < patience && !self.is_subnet_taken(subnet, name).await? {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                } else {
                    attempt += 1;
                }
            } else if refused_with(&error, &["non-overlapping", "fully subnetted"]) {
                return Err(error)
                    .hint("`docker network prune` frees the subnets of unused networks");
            } else if ipv6 && refused_with(&error, &["ipv6", "ip6tables"]) {
                ipv6 = false;
            } else {
                return Err(error);
            }
        }
        self.sole_network(name).await?.ok_or_else(|| {
            eyre!("cannot create network {name}: every subnet tried overlaps another network")
                .hint(format!("create it yourself with `docker network create {name}`"))
        })
    }

    /// Connects a container to a network, unless it is connected already.
    pub async fn connect_to(&self, network: &str, id: &str) -> Result<()> {
        let settings = self.details(id).await?.network_settings;
        if settings.and_then(|all| all.networks).is_some_and(|all| all.contains_key(network)) {
            return Ok(());
        }
        let request =
            models::NetworkConnectRequest { container: id.to_owned(), ..Default::default() };
        let what = format!("connect a container to network {network}");
        match call(&what, self.docker.connect_network(network, request)).await {
            Err(error) if refused_with(&error, &["already"]) => Ok(()),
            other => other,
        }
    }

    /// Returns the lowest IPv4 addresses of a network that no container has.
    pub async fn free_addresses(&self, name: &str, count: usize) -> Result<Vec<Ipv4Addr>> {
        let network = self.inspect_network(name).await?.unwrap_or_default();
        let ends = network.containers.into_iter().flatten();
        let held = ends.filter_map(|(_, end)| end.ipv4_address?.parse::<IpNet>().ok());
        let taken: Vec<_> =
            held.map(|net| net.addr()).chain(gateways(network.ipam.clone())).collect();
        let hosts = subnets(network.ipam).into_iter().filter_map(|subnet| match subnet {
            IpNet::V4(subnet) => Some(subnet.hosts()),
            IpNet::V6(_) => None,
        });
        Ok(hosts.flatten().filter(|host| !taken.contains(&(*host).into())).take(count).collect())
    }

    async fn create_network(&self, name: &str, ipv6: Option<Ipv6Net>) -> Result<()> {
        let mut options = HashMap::from([(MASQUERADE.to_owned(), "true".to_owned())]);
        options.extend(self.mtu_option().await?);
        let pool =
            |net: Ipv6Net| IpamConfig { subnet: Some(net.to_string()), ..Default::default() };
        let request = NetworkCreateRequest {
            name: name.to_owned(),
            driver: Some("bridge".into()),
            enable_ipv6: Some(ipv6.is_some()),
            ipam: ipv6.map(|net| Ipam { config: Some(vec![pool(net)]), ..Ipam::default() }),
            options: Some(options),
            ..Default::default()
        };
        call(&format!("create network {name}"), self.docker.create_network(request)).await.map(drop)
    }

    /// Returns the default network's MTU option, as the engine's `mtu` setting reaches no other
    /// network.
    pub(super) async fn mtu_option(&self) -> Result<Option<(String, String)>> {
        let default = self.inspect_network("bridge").await?;
        Ok(default.and_then(|network| network.options?.remove_entry(MTU)))
    }

    /// Finds the named network and removes its duplicates. Old engines let racing clients create
    /// one name twice. All clients, kind too, keep the network with the most containers, then the
    /// lowest ID.
    async fn sole_network(&self, name: &str) -> Result<Option<Network>> {
        let listed = self.list_networks().await?.into_iter();
        let mut same_name = Vec::new();
        for network in listed.filter(|network| network.name.as_deref() == Some(name)) {
            same_name.extend(self.inspect_network(&network.id.unwrap_or_default()).await?);
        }
        same_name.sort_by_key(|n| {
            (Reverse(n.containers.as_ref().map_or(0, HashMap::len)), n.id.clone())
        });
        for id in same_name.iter().skip(1).filter_map(|duplicate| duplicate.id.as_deref()) {
            let what = format!("remove a second network named {name}");
            found(call(&what, self.docker.remove_network(id)).await)?;
        }
        Ok(same_name.into_iter().next().map(|network| Network {
            name: name.to_owned(),
            gateways: gateways(network.ipam.clone()),
            subnets: subnets(network.ipam),
            ipv6: network.enable_ipv6 == Some(true),
            mtu: network.options.and_then(|options| options.get(MTU)?.parse().ok()),
        }))
    }

    /// Returns whether a network of another name holds this subnet.
    async fn is_subnet_taken(&self, subnet: Ipv6Net, name: &str) -> Result<bool> {
        let subnet = IpNet::from(subnet);
        let listed = self.list_networks().await?.into_iter();
        let others = listed.filter(|network| network.name.as_deref() != Some(name));
        let mut held = others.flat_map(|network| subnets(network.ipam));
        Ok(held.any(|held| held.contains(&subnet) || subnet.contains(&held)))
    }

    async fn list_networks(&self) -> Result<Vec<models::Network>> {
        call("list networks", self.docker.list_networks(None::<ListNetworksOptions>)).await
    }

    pub(super) async fn inspect_network(&self, id: &str) -> Result<Option<NetworkInspect>> {
        found(call(&format!("inspect network {id}"), self.docker.inspect_network(id, None)).await)
    }
}

pub(super) fn subnets(ipam: Option<Ipam>) -> Vec<IpNet> {
    let pools = ipam.and_then(|ipam| ipam.config).unwrap_or_default();
    pools.into_iter().filter_map(|pool| pool.subnet?.parse().ok()).collect()
}

/// Returns each subnet's gateway. The engine names only a chosen one, and else takes the first
/// address.
fn gateways(ipam: Option<Ipam>) -> Vec<IpAddr> {
    let gateway = |pool: IpamConfig| {
        let subnet: IpNet = pool.subnet?.parse().ok()?;
        let first = subnet.hosts().find(|address| *address != subnet.network());
        pool.gateway.and_then(|text| text.parse().ok()).or(first)
    };
    ipam.and_then(|ipam| ipam.config).into_iter().flatten().filter_map(gateway).collect()
}

/// Returns a unique local /64 that depends only on the name, so that racing clients pick the same
/// one.
fn private_subnet(name: &str, attempt: i32) -> Ipv6Net {
    let hash =
        digest(&SHA1_FOR_LEGACY_USE_ONLY, &[name.as_bytes(), &attempt.to_le_bytes()].concat());
    let mut address = [0; 16];
    address[0] = 0xfc;
    address[2..8].copy_from_slice(&hash.as_ref()[2..8]);
    Ipv6Net::new_assert(Ipv6Addr::from(address), 64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subnets_are_the_ones_kind_picks() {
        assert_eq!(private_subnet("kind", 0).to_string(), "fc00:f853:ccd:e793::/64");
        assert_eq!(private_subnet("kind", 1).to_string(), "fc00:8866:27d0:bd7e::/64");
    }
}

//! Every node's part: answering for the addresses of the Services that name it.

use std::net::{IpAddr, UdpSocket};

use ipnet::IpNet;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client};

use super::plan::{Balanced, Block};
use crate::agent::backoff::Backoff;
use crate::agent::mirror::Mirror;
use crate::agent::program;
use crate::base::error::{Result, eyre};

pub async fn run(client: Client, block: &Block) -> Result<()> {
    let mut backoff = Backoff::default();
    let node = loop {
        match node_name(&client).await {
            Ok(name) => break name,
            Err(error) => backoff.fail(error).await,
        }
    };
    let mut services = Mirror::watch(Api::all(client), Balanced::view);
    loop {
        let own = services
            .current()
            .await
            .into_iter()
            .filter(|one| one.announcer.as_ref() == Some(&node));
        let wanted: Vec<_> = own.flat_map(|service| service.held).collect();
        backoff.next_round(set_addresses(block, &wanted).await, services.changed()).await;
    }
}

/// A patch may have given the Node another name than the container's.
async fn node_name(client: &Client) -> Result<String> {
    let review =
        Api::all(client.clone()).create(&Default::default(), &SelfSubjectReview::default()).await?;
    let user = review.status.and_then(|status| status.user_info?.username).unwrap_or_default();
    user.strip_prefix("system:node:").map(str::to_owned).ok_or_else(|| eyre!("{user:?} is no node"))
}

/// Leaves the node with these addresses, and no others of the block.
pub async fn set_addresses(block: &Block, wanted: &[IpAddr]) -> Result<()> {
    let listing = program::run("ip", &["-brief", "address", "show", "dev", "eth0"], "").await?;
    let nets = listing.split_whitespace().filter_map(|word| word.parse::<IpNet>().ok());
    let present: Vec<_> = nets.map(|net| net.addr()).collect();
    let mut commands = String::new();
    let mut new = Vec::new();
    for &address in &block.pool {
        let net = IpNet::from(address);
        match (wanted.contains(&address), present.contains(&address)) {
            // Without a preferred lifetime, it is never the source of the node's own connections.
            (true, false) if address.is_ipv6() => {
                commands += &format!("address add {net} dev eth0 nodad preferred_lft 0\n")
            }
            (true, false) => {
                commands += &format!("address add {net} dev eth0\n");
                new.push(address);
            }
            (false, true) => commands += &format!("address delete {net} dev eth0\n"),
            _ => {}
        }
    }
    if !commands.is_empty() {
        program::run("ip", &["-force", "-batch", "-"], &commands).await?;
    }
    for address in new {
        advertise(address, block.spare).await?;
    }
    Ok(())
}

/// The broadcast that asks for the spare address tells neighbours where this one is now.
async fn advertise(address: IpAddr, spare: IpAddr) -> Result<()> {
    // Only one question for an address can be open.
    program::run("ip", &["neighbour", "flush", "to", &spare.to_string()], "").await?;
    UdpSocket::bind((address, 0))?.send_to(&[], (spare, 9))?;
    Ok(())
}

//! Every node's part: answering for the addresses of the Services that name it.

use std::net::{IpAddr, Ipv6Addr, SocketAddrV6, UdpSocket};

use ipnet::IpNet;
use kube::{Api, Client};
use socket2::{Domain, Protocol, Socket, Type};

use super::plan::{Balanced, Block};
use crate::agent::backoff::Backoff;
use crate::agent::mirror::Mirror;
use crate::agent::{api, program};
use crate::base::error::Result;

pub async fn run(client: Client, block: &Block) -> Result<()> {
    let mut backoff = Backoff::default();
    let node = api::node_name(&client).await;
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

/// Leaves the node with these addresses, and no others of the block.
pub async fn set_addresses(block: &Block, wanted: &[IpAddr]) -> Result<()> {
    let present: Vec<_> = program::own_addresses().await?.iter().map(IpNet::addr).collect();
    let mut commands = String::new();
    let mut new = Vec::new();
    for &address in &block.pool {
        let net = IpNet::from(address);
        match (wanted.contains(&address), present.contains(&address)) {
            (true, false) => {
                // Without a preferred lifetime, it is never the source of the node's own connections.
                let flags = if address.is_ipv6() { "nodad preferred_lft 0" } else { "" };
                commands += &format!("address add {net} dev eth0 {flags}\n");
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
        match address {
            IpAddr::V4(_) => advertise(address, block.spare).await?,
            IpAddr::V6(address) => advertise_v6(address)?,
        }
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

/// Sends the unsolicited neighbour advertisement of RFC 4861, which the kernel leaves out under `nodad`.
fn advertise_v6(address: Ipv6Addr) -> Result<()> {
    const FROM_A_ROUTER_AND_OVERRIDING: u8 = 0xa0;
    let link = |field: &str| std::fs::read_to_string(format!("/sys/class/net/eth0/{field}"));
    let hardware = hex::decode(link("address")?.trim().replace(':', ""))?;
    let head = [136, 0, 0, 0, FROM_A_ROUTER_AND_OVERRIDING, 0, 0, 0];
    let message = [&head[..], &address.octets(), &[2, 1], &hardware].concat();
    let socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?;
    socket.set_multicast_hops_v6(255)?;
    let all_nodes = SocketAddrV6::new("ff02::1".parse()?, 0, 0, link("ifindex")?.trim().parse()?);
    socket.send_to(&message, &all_nodes.into())?;
    Ok(())
}

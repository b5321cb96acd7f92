//! Starts containers in the order that gives each node its last address.
//!
//! Docker gives a container the lowest free address. A node that gets another than it had makes up to four new
//! keys as it boots.

use std::net::Ipv4Addr;

use futures::future::try_join_all;

use super::speedup::About;
use crate::base::error::Result;
use crate::provision::Env;
use crate::render::paths::ADDRESSES;
use crate::state::Member;

pub const ABOUT: About = About { name: "kept-addresses", checked: None };

/// Returns the containers that have to start one after the other, or none if no order would help.
pub async fn order(env: &Env, names: &[String]) -> Result<Vec<String>> {
    let cluster = env.cluster().await?;
    let mut members = cluster.named(names)?;
    members.retain(|member| !member.is_up());
    let [first, _, ..] = members[..] else { return Ok(Vec::new()) };
    if cluster.roster.is_some() || env.engine.facts().podman {
        return Ok(Vec::new());
    }
    let last_address = async |member: &&Member| {
        let record = member.node.read_text(ADDRESSES).await?.unwrap_or_default();
        let address = record.lines().find_map(|line| line.parse().ok());
        Result::<_>::Ok((member.name().to_owned(), address))
    };
    let (containers, free) = tokio::try_join!(
        try_join_all(members.iter().map(last_address)),
        env.engine.free_addresses(&first.container.network, members.len()),
    )?;
    let order = in_order(containers, &free);
    if !order.is_empty() {
        ABOUT.log_use(&env.name);
    }
    Ok(order)
}

/// Containers whose address is unknown or taken fill the gaps.
fn in_order(mut containers: Vec<(String, Option<Ipv4Addr>)>, free: &[Ipv4Addr]) -> Vec<String> {
    let mut owner_of = |address: &Ipv4Addr| {
        let place = containers.iter().position(|(_, last)| *last == Some(*address))?;
        Some(containers.remove(place).0)
    };
    let mut owners: Vec<_> = free.iter().map(&mut owner_of).collect();
    owners.truncate(owners.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
    if owners.is_empty() {
        return Vec::new();
    }
    let mut others = containers.into_iter().map(|(name, _)| name);
    let placed = owners.into_iter().filter_map(|owner| owner.or_else(|| others.next()));
    let placed: Vec<_> = placed.collect();
    placed.into_iter().chain(others).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_starts_when_its_address_is_the_lowest_free() {
        let order = |free: [u8; 4]| {
            let address = |last| Ipv4Addr::new(172, 18, 0, last);
            let had = [("a", Some(3)), ("b", Some(5)), ("c", Some(2)), ("balancer", None)];
            let had = had.map(|(name, last)| (name.to_owned(), last.map(address)));
            in_order(had.into(), &free.map(address)).join(" ")
        };
        assert_eq!(order([2, 3, 4, 5]), "c a balancer b");
        assert_eq!(order([2, 3, 5, 6]), "c a b balancer");
        assert_eq!(order([4, 5, 6, 7]), "a b c balancer");
        assert_eq!(order([6, 7, 8, 9]), "");
    }
}

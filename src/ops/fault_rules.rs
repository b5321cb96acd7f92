//! A node's faults. Those of the network are rules in one nftables table, whose comments say what they are.

use std::collections::BTreeSet;
use std::fmt;

use futures::future::try_join_all;
use serde::Serialize;

use crate::base::error::{Result, WrapErr, eyre};
use crate::engine::{Container, State};
use crate::node::{Files, Node};
use crate::render::paths::CRASHED;
use crate::state::{Cluster, Member};

const TABLE: &str = "inet kindrs-fault";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fault {
    pub node: String,
    #[serde(flatten)]
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Kind {
    Partition { from: BTreeSet<String> },
    Loss { percent: f64 },
    Freeze,
    Crash,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = &self.node;
        match &self.kind {
            Kind::Partition { from } => {
                let from: Vec<_> = from.iter().map(String::as_str).collect();
                write!(f, "{node} is cut off from {}", from.join(", "))
            }
            Kind::Loss { percent } => {
                write!(f, "{node} loses {percent}% of the packets sent to it")
            }
            Kind::Freeze => write!(f, "{node} is frozen"),
            Kind::Crash => write!(f, "{node} has lost its power"),
        }
    }
}

/// Carries out the commands as one change.
async fn change(node: &Node, commands: String) -> Result<()> {
    // Incoming packets go before connection tracking sees them.
    let script = format!(
        "table {TABLE} {{
            chain loss {{ type filter hook prerouting priority -400; }}
            chain incoming {{ type filter hook prerouting priority -400; }}
            chain outgoing {{ type filter hook postrouting priority 400; }}
        }}\n{commands}"
    );
    let input = futures::stream::iter([Ok(script.into())]);
    node.command(["nft", "-f", "-"]).stdin_stream(input).run().await.map(drop)
}

pub async fn partition(node: &Node, peers: &[&Container]) -> Result<()> {
    change(node, peers.iter().map(|peer| cut_off(peer)).collect::<Result<_>>()?).await
}

/// Returns rules that drop a peer's packets. They match the next hop, so they cover its pods too.
fn cut_off(Container { name, state, mac, ipv4, ipv6, .. }: &Container) -> Result<String> {
    // A stopped container has no address, so this rule only keeps its name.
    if !matches!(state, State::Running | State::Paused) {
        return Ok(format!("add rule {TABLE} incoming counter comment \"from {name}\"\n"));
    }
    let mac = mac.as_ref().ok_or_else(|| eyre!("{name} is on no network"))?;
    let mut commands =
        format!("add rule {TABLE} incoming ether saddr {mac} drop comment \"from {name}\"\n");
    let hops =
        [ipv4.map(|ip| format!("ip nexthop {ip}")), ipv6.map(|ip| format!("ip6 nexthop {ip}"))];
    for hop in hops.into_iter().flatten() {
        commands += &format!("add rule {TABLE} outgoing rt {hop} drop\n");
    }
    Ok(commands)
}

/// Points the partitions of the other nodes at the addresses that containers have now. Those that
/// have just `started` have no faults.
pub async fn follow(cluster: &Cluster, started: &[String]) -> Result<()> {
    let one = async |member: &Member| {
        // A node that is too broken to answer must not fail the start of another.
        renew_partition(cluster, member, of(member).await.unwrap_or_default(), &[]).await
    };
    let others = cluster
        .nodes()
        .filter(|member| member.is_running() && !started.contains(&member.container.name));
    try_join_all(others.map(one)).await.map(drop)
}

/// Writes the partition among a node's `faults` again, without the peers that are `spared`.
pub async fn renew_partition(
    cluster: &Cluster,
    member: &Member,
    faults: Vec<Fault>,
    spared: &[String],
) -> Result<()> {
    for fault in faults {
        let Kind::Partition { from } = fault.kind else { continue };
        let peers = from
            .iter()
            .filter(|name| !spared.contains(name))
            .filter_map(|name| cluster.member(name));
        let rules: String = peers.map(|peer| cut_off(&peer.container)).collect::<Result<_>>()?;
        let flush = format!("flush chain {TABLE} incoming\nflush chain {TABLE} outgoing\n");
        change(&member.node, flush + &rules).await?;
    }
    Ok(())
}

/// Tells this run of the container from all others, so that a mark needs no removing.
fn run_of(member: &Member) -> String {
    member.container.started.map(|time| time.to_string()).unwrap_or_default()
}

pub async fn crash(member: &Member) -> Result<()> {
    member.thaw().await?;
    member.node.write(&Files::new().file(CRASHED, 0o644, run_of(member))).await?;
    member.node.engine().kill(member.node.id()).await
}

/// Replaces the loss that the node had.
pub async fn lose(node: &Node, percent: f64) -> Result<()> {
    let mut commands = format!("flush chain {TABLE} loss\n");
    if percent > 0.0 {
        let bound = (percent / 100.0 * f64::from(u32::MAX)) as u32;
        commands += &format!(
            "add rule {TABLE} loss iifname eth0 meta random <= {bound} drop comment \"loss {percent}\"\n"
        );
    }
    change(node, commands).await
}

pub async fn clear(node: &Node) -> Result<()> {
    change(node, format!("delete table {TABLE}\n")).await
}

/// Returns a node's faults. A frozen node cannot be asked for its other ones.
pub async fn of(member: &Member) -> Result<Vec<Fault>> {
    let kinds = match member.container.state {
        State::Paused => vec![Kind::Freeze],
        State::Running if member.is_node() => {
            // It fails when there is no such table.
            let listing =
                member.node.command(["nft", "list", "table"]).args(TABLE.split(' ')).output();
            parse(&listing.await.wrap_err("cannot look for faults")?.stdout)
        }
        State::Exited if member.node.read_text(CRASHED).await? == Some(run_of(member)) => {
            vec![Kind::Crash]
        }
        _ => Vec::new(),
    };
    Ok(kinds.into_iter().map(|kind| Fault { node: member.name().to_owned(), kind }).collect())
}

fn parse(listing: &str) -> Vec<Kind> {
    let comments = |word: &'static str| {
        let rests = listing.split("comment \"").skip(1);
        rests.filter_map(move |rest| rest.split('"').next()?.strip_prefix(word))
    };
    let from: BTreeSet<_> = comments("from ").map(str::to_owned).collect();
    let losses = comments("loss ").filter_map(|text| text.parse().ok());
    let partition = (!from.is_empty()).then_some(Kind::Partition { from });
    partition.into_iter().chain(losses.map(|percent| Kind::Loss { percent })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_gives_each_peer_once_and_the_loss() {
        let listing = r#"table inet kindrs-fault {
            iifname "eth0" meta random <= 536870911 drop comment "loss 12.5"
            ether saddr 02:42:ac:12:00:03 drop comment "from a"
            ether saddr 02:42:ac:12:00:03 drop comment "from a"
        }"#;
        let partition = Kind::Partition { from: ["a".to_owned()].into() };
        assert_eq!(parse(listing), [partition, Kind::Loss { percent: 12.5 }]);
        assert_eq!(parse(""), []);
    }
}

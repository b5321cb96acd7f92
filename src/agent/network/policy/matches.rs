//! The conditions of nftables rules. Only numbers and addresses get in, never a user's text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::model::{Pod, Protocol};
use crate::agent::nft::Family;

/// The default matches every packet.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Match {
    family: Option<Family>,
    conditions: Vec<String>,
}

impl Match {
    fn header(family: Family, condition: String) -> Self {
        Self { family: Some(family), conditions: vec![format!("{} {condition}", family.keyword())] }
    }

    /// Combines two matches. Returns `None` if they are of different IP families.
    pub fn and(&self, other: &Self) -> Option<Self> {
        let clash = self.family.zip(other.family).is_some_and(|(ours, theirs)| ours != theirs);
        let conditions = [&self.conditions[..], &other.conditions].concat();
        (!clash).then_some(Self { family: self.family.or(other.family), conditions })
    }

    /// Returns the rule that gives matching packets this verdict.
    pub fn then(&self, verdict: &str) -> String {
        [&self.conditions[..], &[verdict.to_owned()]].concat().join(" ")
    }
}

/// Returns the pods' addresses in `field`: one match for each family that they have addresses of.
pub fn among(field: &str, pods: &[&Pod]) -> Vec<Match> {
    let families = addresses(pods).into_iter();
    families.map(|(family, ips)| Match::header(family, format!("{field} {}", set(ips)))).collect()
}

pub fn within(field: &str, range: IpNet, except: &[impl Display]) -> Match {
    let family = Family::of(range.addr());
    let mut within = Match::header(family, format!("{field} {}", range.trunc()));
    if !except.is_empty() {
        within.conditions.push(format!("{} {field} != {}", family.keyword(), set(except)));
    }
    within
}

/// Returns the addresses in `range` that belong to none of the pods.
pub fn unaccounted(field: &str, range: IpNet, pods: &[&Pod]) -> Match {
    let known = addresses(pods).remove(&Family::of(range.addr())).unwrap_or_default();
    within(field, range, &Vec::from_iter(known))
}

/// Matches packets from one of the pods to itself, as when a Service sends it its own call.
pub fn hairpins(pods: &[&Pod]) -> Vec<Match> {
    let matches = addresses(pods).into_iter().map(|(family, ips)| {
        let pairs = set(ips.iter().map(|ip| format!("{ip} . {ip}")));
        Match::header(family, format!("saddr . {} daddr {pairs}", family.keyword()))
    });
    matches.collect()
}

pub fn to_ports(protocol: Protocol, numbers: RangeInclusive<u16>) -> Match {
    let protocol = match protocol {
        Protocol::Tcp => "tcp",
        Protocol::Udp => "udp",
        Protocol::Sctp => "sctp",
    };
    let condition = match numbers.into_inner() {
        (first, last) if first == last => format!("{protocol} dport {first}"),
        (first, last) => format!("{protocol} dport {first}-{last}"),
    };
    Match { family: None, conditions: vec![condition] }
}

fn addresses(pods: &[&Pod]) -> BTreeMap<Family, BTreeSet<IpAddr>> {
    let mut families = BTreeMap::<_, BTreeSet<_>>::new();
    for address in pods.iter().flat_map(|pod| &pod.addresses) {
        families.entry(Family::of(*address)).or_default().insert(*address);
    }
    families
}

/// Formats a set, which needs an element: nft has no way to write an empty set.
fn set(elements: impl IntoIterator<Item = impl Display>) -> String {
    let elements: Vec<_> = elements.into_iter().map(|element| element.to_string()).collect();
    format!("{{ {} }}", elements.join(", "))
}

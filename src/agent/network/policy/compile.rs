//! From policies to nftables chains.
//!
//! The rules hang on the forward hook. It comes after a Service's address has become a pod's, it
//! sees traffic between two pods of one node because `ptp` routes that too, and it never sees
//! traffic between a pod and its own node, which Kubernetes always allows.
//!
//! A packet visits the chain of its source and then that of its destination, where these are
//! isolated. A chain returns what it allows and drops the rest.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use jiff::Timestamp;
use kube::core::SelectorExt;

use super::matches::{Match, among, hairpins, to_ports, unaccounted, within};
use super::model::{Namespace, Peer, Pod, Policy, Port, Rule};
use crate::agent::nft;

pub struct Cluster {
    pub namespaces: Vec<Namespace>,
    pub pods: Vec<Pod>,
    pub policies: Vec<Policy>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Direction {
    Egress,
    Ingress,
}

impl Direction {
    /// Returns the header fields that hold the isolated pod and its peer.
    fn fields(self) -> (&'static str, &'static str) {
        match self {
            Self::Egress => ("saddr", "daddr"),
            Self::Ingress => ("daddr", "saddr"),
        }
    }
}

impl Cluster {
    /// Returns the chains for the node with this name and these pod ranges; none if it isolates no pod.
    pub fn chains(mut self, node: &str, ranges: &[IpNet], booted: Option<Timestamp>) -> String {
        let outdated = self.take_outdated_addresses(node, booted);
        let local: Vec<_> = self.pods.iter().filter(|pod| pod.node == node).collect();
        // Pods with equal rules, such as the replicas of a Deployment, share a chain.
        let mut groups: BTreeMap<_, Vec<&Pod>> = BTreeMap::new();
        for direction in [Direction::Egress, Direction::Ingress] {
            for pod in &local {
                if let Some(allowed) = self.allowed(pod, direction) {
                    groups.entry((direction, allowed)).or_default().push(pod);
                }
            }
        }
        if groups.is_empty() && outdated.is_empty() {
            return String::new();
        }

        let mut forward = vec![
            "type filter hook forward priority 0".to_owned(),
            "ct state established,related accept".to_owned(),
        ];
        forward.extend(outdated.iter().map(|address| address.then("drop")));
        // No policy keeps a pod from itself.
        forward.extend(hairpins(&local).iter().map(|hairpin| hairpin.then("accept")));
        let mut chains = String::new();
        for (index, ((direction, allowed), pods)) in groups.into_iter().enumerate() {
            let name = format!("isolated-{index}");
            let (field, _) = direction.fields();
            let mut subjects = among(field, &pods);
            // A new pod runs before its address is reported. Until then any address that no pod
            // accounts for may be its own, and is held to its rules.
            if pods.iter().any(|pod| pod.addresses.is_empty()) {
                subjects.extend(ranges.iter().map(|range| unaccounted(field, *range, &local)));
            }
            forward.extend(subjects.iter().map(|subject| subject.then(&format!("jump {name}"))));
            let returns = allowed.iter().map(|allowed| allowed.then("return"));
            chains += &nft::chain(&name, &returns.chain(["drop".into()]).collect::<Vec<_>>());
        }
        chains + &nft::chain("forward", &forward)
    }

    /// After a node's restart, the API shows its pods at their earlier addresses until the kubelet
    /// reports new ones. Such a pod counts as having none yet. Returns matches for those addresses,
    /// which other nodes still trust, and which another pod may have by now.
    fn take_outdated_addresses(&mut self, node: &str, booted: Option<Timestamp>) -> Vec<Match> {
        let is_outdated = |pod: &Pod| {
            pod.node == node && pod.started.zip(booted).is_some_and(|(pod, node)| pod < node)
        };
        let outdated: Vec<_> = self.pods.iter().filter(|pod| is_outdated(pod)).collect();
        let matches = ["saddr", "daddr"].into_iter().flat_map(|field| among(field, &outdated));
        let matches = matches.collect();
        self.pods.iter_mut().filter(|pod| is_outdated(pod)).for_each(|pod| pod.addresses.clear());
        matches
    }

    /// Returns a match for each thing that the pod may do, or `None` if no policy isolates it.
    fn allowed(&self, pod: &Pod, direction: Direction) -> Option<BTreeSet<Match>> {
        let mut allowed = None;
        for policy in &self.policies {
            let rules = match direction {
                Direction::Egress => &policy.egress,
                Direction::Ingress => &policy.ingress,
            };
            if let Some(rules) = rules
                && policy.namespace == pod.namespace
                && policy.subjects.matches(&pod.labels)
            {
                let matches = rules.iter().flat_map(|rule| self.rule(rule, pod, direction));
                allowed.get_or_insert_with(BTreeSet::new).extend(matches);
            }
        }
        allowed
    }

    fn rule(&self, rule: &Rule, pod: &Pod, direction: Direction) -> Vec<Match> {
        let ports: Vec<_> =
            rule.ports.iter().flat_map(|port| self.port(port, pod, direction)).collect();
        let (_, field) = direction.fields();
        let peers = rule.peers.iter().flat_map(|peer| self.peer(peer, &pod.namespace, field));
        peers.flat_map(|peer| ports.iter().filter_map(move |port| peer.and(port))).collect()
    }

    fn peer(&self, peer: &Peer, own_namespace: &str, field: &str) -> Vec<Match> {
        match peer {
            Peer::Any => vec![Match::default()],
            Peer::Block { range, except } => vec![within(field, *range, except)],
            Peer::Pods { namespaces, pods } => {
                let namespaces: BTreeSet<&str> = match namespaces {
                    None => [own_namespace].into(),
                    Some(selector) => (self.namespaces.iter())
                        .filter(|namespace| selector.matches(&namespace.labels))
                        .map(|namespace| namespace.name.as_str())
                        .collect(),
                };
                let selected: Vec<_> = (self.pods.iter())
                    .filter(|pod| namespaces.contains(&*pod.namespace) && pods.matches(&pod.labels))
                    .collect();
                among(field, &selected)
            }
        }
    }

    fn port(&self, port: &Port, pod: &Pod, direction: Direction) -> Vec<Match> {
        match (port, direction) {
            (Port::Any, _) => vec![Match::default()],
            (Port::Numbers(protocol, numbers), _) => vec![to_ports(*protocol, numbers.clone())],
            (Port::Named(protocol, name), Direction::Ingress) => {
                pod.ports_named(name, *protocol).map(|n| to_ports(*protocol, n..=n)).collect()
            }
            // The name may mean a different number in each destination.
            (Port::Named(protocol, name), Direction::Egress) => {
                let mut servers: BTreeMap<u16, Vec<&Pod>> = BTreeMap::new();
                for server in &self.pods {
                    for number in server.ports_named(name, *protocol) {
                        servers.entry(number).or_default().push(server);
                    }
                }
                let matches = servers.into_iter().flat_map(|(n, servers)| {
                    let servers = among("daddr", &servers).into_iter();
                    servers.filter_map(move |servers| servers.and(&to_ports(*protocol, n..=n)))
                });
                matches.collect()
            }
        }
    }
}

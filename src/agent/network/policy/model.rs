//! Policies, pods and namespaces, parsed down to what decides a packet's fate.
//!
//! A part of a rule that cannot be parsed allows nothing.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::Selector;

type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Namespace {
    pub name: String,
    pub labels: Labels,
}

impl Namespace {
    pub fn view(namespace: core::Namespace) -> Option<Self> {
        let metadata = namespace.metadata;
        Some(Self { name: metadata.name?, labels: metadata.labels.unwrap_or_default() })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub labels: Labels,
    pub node: String,
    /// The pod's addresses. They are empty until the kubelet reports them, which is after the first
    /// container has started.
    pub addresses: Vec<IpAddr>,
    /// The latest start of the pod or of any of its containers.
    pub started: Option<Timestamp>,
    named_ports: Vec<(String, Protocol, u16)>,
}

impl Pod {
    /// Leaves out pods that have no address of their own, and those that have given theirs back.
    pub fn view(pod: core::Pod) -> Option<Self> {
        let spec = pod.spec?;
        let status = pod.status.unwrap_or_default();
        let ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        if ended || spec.host_network == Some(true) {
            return None;
        }
        let containers =
            spec.containers.into_iter().chain(spec.init_containers.unwrap_or_default());
        let ports = containers.flat_map(|container| container.ports.unwrap_or_default());
        let named_ports = ports.filter_map(|port| {
            let protocol = Protocol::parse(port.protocol.as_deref())?;
            Some((port.name?, protocol, port.container_port.try_into().ok()?))
        });
        let started = last_start(&status);
        let addresses = status.pod_ips.unwrap_or_default();
        Some(Self {
            namespace: pod.metadata.namespace?,
            labels: pod.metadata.labels.unwrap_or_default(),
            node: spec.node_name?,
            addresses: addresses.iter().filter_map(|address| address.ip.parse().ok()).collect(),
            started,
            named_ports: named_ports.collect(),
        })
    }

    pub fn ports_named(&self, name: &str, protocol: Protocol) -> impl Iterator<Item = u16> {
        let ports = self.named_ports.iter();
        ports.filter(move |port| port.0 == name && port.1 == protocol).map(|port| port.2)
    }
}

fn last_start(status: &core::PodStatus) -> Option<Timestamp> {
    let containers = status.container_statuses.iter().chain(&status.init_container_statuses);
    let states = containers.flatten().flat_map(|one| one.state.iter().chain(&one.last_state));
    let starts = states.filter_map(|state| {
        let running = state.running.as_ref().and_then(|running| running.started_at.as_ref());
        running.or_else(|| state.terminated.as_ref()?.started_at.as_ref())
    });
    starts.chain(&status.start_time).map(|time| time.0).max()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub namespace: String,
    pub subjects: Selector,
    /// The ingress rules. `None` leaves the direction alone; an empty list allows nothing.
    pub ingress: Option<Vec<Rule>>,
    pub egress: Option<Vec<Rule>>,
}

impl Policy {
    pub fn view(policy: NetworkPolicy) -> Option<Self> {
        let spec = policy.spec?;
        // The API server fills in the types when a policy leaves them out.
        let types = spec.policy_types.unwrap_or_default();
        let covers = |direction: &str| types.iter().any(|listed| listed == direction);
        let ingress =
            spec.ingress.into_iter().flatten().map(|rule| Rule::new(rule.from, rule.ports));
        let egress = spec.egress.into_iter().flatten().map(|rule| Rule::new(rule.to, rule.ports));
        Some(Self {
            namespace: policy.metadata.namespace?,
            subjects: selector(spec.pod_selector)?,
            ingress: covers("Ingress").then(|| ingress.collect()),
            egress: covers("Egress").then(|| egress.collect()),
        })
    }
}

/// Allows each of the ports with each of the peers.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub peers: Vec<Peer>,
    pub ports: Vec<Port>,
}

impl Rule {
    fn new(peers: Option<Vec<NetworkPolicyPeer>>, ports: Option<Vec<NetworkPolicyPort>>) -> Self {
        Self {
            peers: parse_or(peers, Peer::parse, Peer::Any),
            ports: parse_or(ports, Port::parse, Port::Any),
        }
    }
}

/// An absent or empty list stands for `any`.
fn parse_or<T, U>(list: Option<Vec<T>>, parse: fn(T) -> Option<U>, any: U) -> Vec<U> {
    match list {
        Some(list) if !list.is_empty() => list.into_iter().filter_map(parse).collect(),
        _ => vec![any],
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Peer {
    Any,
    /// Without a selector for namespaces, the pods are those in the policy's own.
    Pods {
        namespaces: Option<Selector>,
        pods: Selector,
    },
    Block {
        range: IpNet,
        except: Vec<IpNet>,
    },
}

impl Peer {
    fn parse(peer: NetworkPolicyPeer) -> Option<Self> {
        if let Some(block) = peer.ip_block {
            let parse = |text: &String| text.parse().ok().map(|range: IpNet| range.trunc());
            let except = block.except.iter().flatten().map(parse).collect::<Option<_>>()?;
            // nft refuses a set whose intervals overlap.
            let except = IpNet::aggregate(&except);
            return Some(Self::Block { range: parse(&block.cidr)?, except });
        }
        let namespaces = match peer.namespace_selector {
            Some(namespaces) => Some(selector(namespaces)?),
            None => None,
        };
        Some(Self::Pods { namespaces, pods: selector(peer.pod_selector)? })
    }
}

/// An absent selector matches everything, as an empty one does.
fn selector(labels: impl Into<Option<LabelSelector>>) -> Option<Selector> {
    labels.into().unwrap_or_default().try_into().ok()
}

#[derive(Clone, Debug, PartialEq)]
pub enum Port {
    Any,
    Numbers(Protocol, RangeInclusive<u16>),
    /// A port name, which is looked up in the pod that receives the connection.
    Named(Protocol, String),
}

impl Port {
    fn parse(port: NetworkPolicyPort) -> Option<Self> {
        let protocol = Protocol::parse(port.protocol.as_deref())?;
        Some(match port.port {
            None => Self::Numbers(protocol, 0..=u16::MAX),
            Some(IntOrString::String(name)) => Self::Named(protocol, name),
            Some(IntOrString::Int(first)) => {
                let last = port.end_port.unwrap_or(first);
                Self::Numbers(protocol, first.try_into().ok()?..=last.try_into().ok()?)
            }
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    fn parse(name: Option<&str>) -> Option<Self> {
        match name {
            None | Some("TCP") => Some(Self::Tcp),
            Some("UDP") => Some(Self::Udp),
            Some("SCTP") => Some(Self::Sctp),
            Some(_) => None,
        }
    }
}

//! What flags set on top of a config, and which earlier flags they end.

use std::collections::BTreeSet;

use super::flags::NodeFlags;
use crate::base::yaml::tree::{Content, Node};
use crate::config::spec::{ClusterSpec, Device, Flag, FlagRecord, IngressPorts, KubernetesVersion};

/// What the command line or the environment sets in place of the file's values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    pub name: Option<String>,
    /// Replaces the image of every node.
    pub image: Option<String>,
    /// The Kubernetes version whose image replaces that of every node.
    pub version: Option<KubernetesVersion>,
    /// Stands for `registry: {}`.
    pub registry: bool,
    /// Stands for `networking.loadBalancer: true`.
    pub load_balancer: bool,
    /// Stands for `ingress`.
    pub ingress: Option<IngressPorts>,
    /// Stands for `metrics: true`.
    pub metrics: bool,
    /// The devices that are added to every node but etcd's.
    pub devices: Vec<Device>,
    pub nodes: NodeFlags,
    /// The flags that were given as `=false`.
    pub off: BTreeSet<Flag>,
    /// Whether a step of the setup may stand for one that the cluster has. `Loaded::adopt` fills it in.
    pub may_use_stored: bool,
}

impl Overrides {
    /// Returns what these flags turn on in `spec`.
    pub(super) fn record(&self, spec: &ClusterSpec) -> FlagRecord {
        let given = [
            (Flag::ControlPlanes, self.nodes.control_planes.is_some_and(|count| count > 1)),
            (Flag::Workers, self.nodes.workers.is_some_and(|count| count > 0)),
            (Flag::Registry, self.registry),
            (Flag::LoadBalancer, self.load_balancer),
            (Flag::Ingress, self.ingress.is_some()),
            (Flag::Metrics, self.metrics),
        ];
        let family = spec.networking.ip_family;
        FlagRecord {
            given: chosen(given).collect(),
            ports: self.nodes.ports.iter().map(|port| port.mapping(family)).collect(),
            mounts: self.nodes.mounts.clone(),
            devices: self.devices.clone(),
        }
    }

    /// Takes out the add-ons that a flag turns off, whatever the config says.
    pub(super) fn turn_off(&self, spec: &mut ClusterSpec) {
        self.off.iter().for_each(|flag| flag.copy_addon(None, spec));
    }

    /// Returns the earlier flags that these flags, or the fields of the config `root`, turn off.
    pub(super) fn ended(&self, root: &Node) -> BTreeSet<Flag> {
        let is_false = |node: Option<&Node>| node.and_then(Node::boolean) == Some(false);
        let nodes = listed_nodes(root);
        let is_emptied = |field| {
            nodes.iter().any(|node| node.get(field).and_then(items).is_some_and(<[_]>::is_empty))
        };
        let balancer = root.get("networking").and_then(|fields| fields.get("loadBalancer"));
        let ended = [
            (Flag::ControlPlanes, self.nodes.control_planes.is_some()),
            (Flag::Workers, self.nodes.workers.is_some()),
            (Flag::Registry, is_false(root.get("registry"))),
            (Flag::LoadBalancer, is_false(balancer)),
            (Flag::Ingress, is_false(root.get("ingress"))),
            (Flag::Metrics, is_false(root.get("metrics"))),
            (Flag::Publish, is_emptied("extraPortMappings")),
            (Flag::Mount, is_emptied("extraMounts")),
            (Flag::Gpus, is_emptied("devices")),
        ];
        chosen(ended).chain(self.off.iter().copied()).collect()
    }
}

pub(super) fn listed_nodes(root: &Node) -> &[Node] {
    root.get("nodes").and_then(items).unwrap_or_default()
}

fn items(node: &Node) -> Option<&[Node]> {
    match &node.content {
        Content::List(items) => Some(items),
        _ => None,
    }
}

pub fn chosen(flags: impl IntoIterator<Item = (Flag, bool)>) -> impl Iterator<Item = Flag> {
    flags.into_iter().filter(|(_, is_chosen)| *is_chosen).map(|(flag, _)| flag)
}

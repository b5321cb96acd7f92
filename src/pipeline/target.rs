//! What tasks run on.

use serde::Serialize;

/// The part a container plays in its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    ControlPlane,
    #[serde(rename = "external-etcd")]
    Etcd,
    Worker,
    #[serde(rename = "external-load-balancer")]
    LoadBalancer,
    /// A role that another tool gave to a container of its own.
    Other,
}

impl Group {
    pub fn is_node(self) -> bool {
        matches!(self, Self::ControlPlane | Self::Etcd | Self::Worker)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub name: String,
    pub group: Group,
}

/// Chooses the targets of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    All,
    /// Everything that runs a kubelet.
    Nodes,
    /// Control planes and etcd's own nodes.
    Servers,
    Etcd,
    ControlPlanes,
    FirstControlPlane,
    OtherControlPlanes,
    Workers,
    LoadBalancer,
}

impl Selector {
    pub(super) fn select(self, targets: &[Target]) -> Vec<Target> {
        let first = targets.iter().find(|target| target.group == Group::ControlPlane);
        let matches = |target: &&Target| match self {
            Self::All => true,
            Self::Nodes => target.group.is_node(),
            Self::Servers => matches!(target.group, Group::ControlPlane | Group::Etcd),
            Self::Etcd => target.group == Group::Etcd,
            Self::ControlPlanes => target.group == Group::ControlPlane,
            Self::FirstControlPlane => Some(*target) == first,
            Self::OtherControlPlanes => {
                target.group == Group::ControlPlane && Some(*target) != first
            }
            Self::Workers => target.group == Group::Worker,
            Self::LoadBalancer => target.group == Group::LoadBalancer,
        };
        targets.iter().filter(matches).cloned().collect()
    }
}

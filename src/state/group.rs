//! The part that a container plays in its cluster.

use serde::Serialize;

use crate::config::{ClusterSpec, Role};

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
        self.is_server() || self == Self::Worker
    }

    /// Returns whether it may hold a member of etcd.
    pub fn is_server(self) -> bool {
        matches!(self, Self::ControlPlane | Self::Etcd)
    }
}

impl From<Role> for Group {
    fn from(role: Role) -> Self {
        match role {
            Role::ControlPlane => Self::ControlPlane,
            Role::Etcd => Self::Etcd,
            Role::Worker => Self::Worker,
        }
    }
}

/// Returns the containers that a spec asks for.
pub fn containers_of(spec: &ClusterSpec) -> Vec<(String, Group)> {
    let nodes = spec.nodes.iter().map(|node| (node.name.clone(), node.role.into()));
    let balancer = (spec.load_balancer_name(), Group::LoadBalancer);
    nodes.chain(spec.has_load_balancer().then_some(balancer)).collect()
}

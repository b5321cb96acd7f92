//! The steps from which commands build their plans. Each function that returns tasks is one action.

pub mod addons;
pub mod api_proxy;
pub mod balancer;
pub mod containers;
mod context;
pub mod control_plane;
pub mod credentials;
mod dns;
pub mod drain;
pub mod endpoint;
pub mod etcd_nodes;
pub mod grow;
pub mod host;
pub mod join;
pub mod kubeadm;
pub mod leave;
pub mod local_registry;
pub mod managed;
pub mod marks;
mod node_files;
pub mod nodes;
pub mod pod_ranges;
pub mod ports;
pub mod power;
pub mod prepare;
mod probe;
pub mod quorum;
pub mod ready;
pub mod reconfigure;
mod registries;
pub mod release;
pub mod renew;
pub mod replace;
pub mod restore;
mod service_addresses;
pub mod upgrade;
pub mod usable;
pub mod workers;

pub use context::{Context, targets};

type Task = crate::pipeline::Task<Context>;

//! The steps from which commands build their plans. Each `tasks` function is one action.

pub mod addons;
pub mod balancer;
pub mod containers;
mod context;
pub mod control_plane;
pub mod credentials;
mod dns;
pub mod host;
pub mod join;
pub mod kubeadm;
mod node_files;
pub mod nodes;
pub mod pod_ranges;
pub mod power;
pub mod prepare;
mod probe;
pub mod ready;
pub mod renew;
mod usable;

pub use context::{Context, targets};

type Task = crate::pipeline::Task<Context>;

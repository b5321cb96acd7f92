//! Making and configuring nodes: their containers, files, credentials and kubeadm runs.

pub mod access;
pub mod agent;
pub mod balancer;
pub mod configs;
pub mod containers;
pub mod control_plane;
pub mod credentials;
pub mod endpoint;
pub mod env;
pub mod existing;
pub mod extension;
pub mod haproxy;
pub mod images;
pub mod kubeadm_node;
pub mod kubelet;
pub mod launch;
mod loopback_proxy;
pub mod new_nodes;
pub mod node_files;
pub mod probe;

pub use self::env::Env;

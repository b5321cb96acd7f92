//! Making and configuring nodes: their containers, files, credentials and kubeadm runs.

pub mod access;
pub mod balancer;
pub mod configs;
pub mod containers;
pub mod control_plane;
pub mod credentials;
pub mod endpoint;
pub mod env;
pub mod existing;
pub mod haproxy;
pub mod ids;
pub mod kubeadm_node;
pub mod kubelet;
pub mod node_files;
pub mod probe;

pub use self::env::Env;

//! Nodes that join a running cluster, and nodes that leave it.

pub mod drain;
mod etcd;
pub mod etcd_servers;
pub mod join;
pub mod leave;
pub mod volumes;

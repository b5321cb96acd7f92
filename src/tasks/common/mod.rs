//! What the tasks of several operations need.

pub(super) mod addons;
pub(super) mod balancer;
pub(super) mod commit;
pub(super) mod configs;
pub mod containers;
pub(super) mod credentials;
pub(super) mod diagnosis;
mod dns;
pub(super) mod endpoint;
pub(super) mod existing;
pub(super) mod handoff;
pub(super) mod ingress;
pub(super) mod machine;
pub(super) mod node_files;
pub(super) mod optional;
pub(super) mod probe;
pub mod reach;
pub mod ready;
mod routes;
mod traffic;
pub(super) mod workloads;

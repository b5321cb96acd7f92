//! What a cluster offers beside its nodes: DNS, storage, ingress, metrics, registries and ports.

pub mod addresses;
pub mod api_proxy;
pub mod from_image;
pub mod ingress;
pub mod kept_logs;
pub mod optional;
pub mod ports;
pub mod reach;
pub mod registry;
pub mod relay;
pub mod standard;

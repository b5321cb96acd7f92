//! What a cluster offers beside its nodes: registries, published ports, and addresses for Services.

pub mod addresses;
pub mod haproxy;
pub mod ports;
pub mod registry;
pub mod relay;

//! Turning a config file and flags into a spec.

pub mod cluster;
mod content;
mod devices;
mod directory;
mod engines;
mod files;
pub mod flags;
mod ingress;
pub mod load;
pub mod mounts;
pub mod nearest;
mod networking;
mod node;
pub mod overrides;
mod patch;
mod ports;
mod reader;
mod registries;
mod scheduling;
mod setup;
mod source;
mod written_setup;

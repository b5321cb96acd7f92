//! A cluster's validated settings, the rules that they follow, and their printed form.

mod cluster;
mod devices;
mod engines;
mod extras;
mod flag;
pub mod format;
mod ingress;
pub mod names;
mod networking;
mod node;
pub mod patch;
mod patch_lists;
mod placement;
pub mod print;
mod provenance;
pub mod setup;
pub mod suggest;
mod timers;
mod version;
mod written_setup;

pub use self::cluster::*;
pub use self::devices::*;
pub use self::engines::*;
pub use self::extras::*;
pub use self::format::SCHEMA;
pub use self::ingress::*;
pub use self::names::ClusterName;
pub use self::networking::*;
pub use self::node::*;
pub use self::patch_lists::*;
pub use self::placement::ZONE_LABEL;
pub use self::print::to_yaml;
pub use self::provenance::*;
pub use self::timers::*;
pub use self::version::KubernetesVersion;

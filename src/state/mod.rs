//! Clusters as read back from the engine, which is the only place that knows about them.

mod cluster;
mod group;
mod host;
pub mod labels;
mod listing;
mod lock;
mod member;
mod observe;
mod observed;
mod phase;
mod removal;
mod roster;
pub mod shared;
pub mod stored;
pub mod watcher;

pub use self::cluster::{Cluster, REPLACED, SET_ASIDE};
pub use self::group::{Group, containers_of};
pub use self::host::{HostSettings, NETWORK_VARIABLE};
pub use self::lock::Lock;
pub use self::member::Member;
pub use self::observe::{Depth, observe, observe_after};
pub use self::observed::{EtcdMember, Observed, ObservedNode, Restore, RestoreStage};
#[cfg(test)]
pub use self::observed::{NodeFiles, Registration};
#[cfg(test)]
pub use self::phase::Evidence;
pub use self::phase::NodePhase;
pub use self::removal::{remove_containers, remove_filled, remove_members};
#[cfg(test)]
pub use self::roster::Away;
pub use self::roster::{Roster, ensure_none_away};

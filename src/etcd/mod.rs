//! The host's calls to etcd.

mod database;
mod gateway;
mod local;
mod membership;

pub use self::database::Database;
pub use self::gateway::Gateway;
pub use self::local::{Health, Local};
pub use self::membership::{Membership, Peer};

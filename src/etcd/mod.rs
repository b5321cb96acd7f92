//! The host's calls to etcd, and its reading and writing of a member's files.

mod bolt;
mod checkpoint;
mod database;
mod gateway;
mod kv;
mod local;
mod membership;
mod wal;

pub use self::checkpoint::Checkpoint;
pub use self::database::{Database, Directories};
pub use self::gateway::Gateway;
pub use self::kv::{Entry, Kv, Write};
pub use self::local::{Health, Local};
pub use self::membership::{Membership, Peer};

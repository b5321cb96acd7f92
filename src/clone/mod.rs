//! Making a new cluster from a snapshot.
//!
//! A clone is made as any cluster is, with new keys and a new etcd. But its nodes start with their
//! originals' files, and that etcd gets the original's objects before an API server sees it.

mod nodes;
mod objects;
mod tasks;

pub use self::nodes::{Cloning, Original};

//! Collecting a cluster's logs, objects and events into a directory.

mod bundle;
mod files;
mod nodes;
mod objects;
mod report;

pub use self::bundle::{directory, export, salvage};

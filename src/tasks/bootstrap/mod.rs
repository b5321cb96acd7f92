//! From images to a usable cluster. Nodes that join later take the same steps.

mod addons;
mod contents;
mod controllers;
mod creation;
mod graph;
mod images;
pub(super) mod new_nodes;
mod objects;
mod origin;
mod seed;
pub(super) mod timers;

pub use self::creation::{Created, create, finish};
pub use self::graph::summaries;
pub use self::origin::{Origin, Original};

//! From images to a usable cluster.

mod cluster;
pub mod nodes;
mod optional;
mod resume;
mod sequence;

pub use self::nodes::await_api;
pub use self::optional::add_optional_addons;
pub use self::resume::Unfinished;
pub use self::sequence::{Base, Outcome, Sequence};

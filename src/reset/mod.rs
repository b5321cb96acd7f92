//! Baselines, and putting a running cluster back to its own.

mod baseline;
mod nodes;
mod repeats;
mod rounds;
mod servers;
mod store;

pub use self::baseline::{Extent, take};
pub use self::nodes::with_one_exec_each;
pub use self::rounds::Reset;
pub use self::store::{Unsupported, deleted_objects};

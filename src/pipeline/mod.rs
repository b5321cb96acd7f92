//! Tasks with dependencies, and the executor that runs them.

mod event;
mod executor;
mod plan;
#[cfg(test)]
mod properties;
mod target;
mod timings;

pub use event::{Event, Events, Outcome};
pub use executor::Executor;
pub use plan::{Action, Plan, Step, Task};
pub use target::{Group, Selector, Target};
pub use timings::Timings;

//! Tasks with dependencies, and the executor that runs them. Nothing here knows of Kubernetes.

mod event;
mod executor;
mod graph;
mod handoff;
#[cfg(test)]
mod properties;
mod task;
mod timings;

pub use event::{Event, Events, Outcome};
pub use executor::Executor;
pub use graph::{Graph, Summary};
pub use handoff::{Handoff, PerNode};
pub use task::{Handle, Task};
pub use timings::Timings;

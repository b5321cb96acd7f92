//! Tasks with dependencies, and the executor that runs them. Nothing here knows of Kubernetes.

mod event;
mod executor;
mod graph;
mod handoff;
#[cfg(test)]
mod properties;
mod timings;

pub use event::{Event, Events, Outcome};
pub use executor::Executor;
pub use graph::{Graph, Id, Info, Summary, Task};
pub use handoff::{Handoff, PerNode};
pub use timings::Timings;

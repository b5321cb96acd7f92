//! Carrying out the steps of a plan. A step becomes tasks, which the executor runs.

pub mod bootstrap;
pub mod common;
mod env;
mod ids;
pub mod lifecycle;
mod membership;
mod perform;
mod reaper;
pub mod setup;

pub use self::env::Env;
pub use self::perform::perform;
pub use self::reaper::Reapers;

//! Carrying out the steps of a plan. A step becomes tasks, which the executor runs.

pub mod commit;
pub mod create;
pub mod lifecycle;
pub mod membership;
pub mod reaper;

pub use self::reaper::Reapers;

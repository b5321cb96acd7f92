//! A config's `setup`: its steps, their record in the cluster, and their cache.

mod audit;
mod cache;
mod chart;
mod condition;
mod host;
mod inputs;
mod install;
mod installer;
mod manifests;
mod record;
mod sources;
mod tags;
mod undo;
mod update;
mod variables;

pub use self::cache::{Slot, digest};
pub use self::inputs::survey;
pub use self::install::{Start, install};
pub use self::tags::ensure_tags_unmoved;
pub use self::update::{Update, entry, update};
pub use self::variables::{aim_at, variables_for};

//! Comparing specs, and deriving one from another.

pub mod diff;
pub mod edits;
mod kept;
mod rename;
mod resize;

//! What users do with clusters. Each operation builds a plan and runs it.

pub mod access;
pub mod apply;
mod change;
pub mod create;
pub mod delete;
pub mod doctor;
pub mod faults;
pub mod grow;
pub mod logs;
pub mod ports;
pub mod power;
pub mod preview;
pub mod prune;
pub mod registries;
pub mod renew;
pub mod restore;
pub mod save;
pub mod shrink;
pub mod status;
pub mod throwaway;
pub mod upgrade;

pub use change::Request;

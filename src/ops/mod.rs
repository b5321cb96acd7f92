//! What users do with clusters: take the lock, observe, plan, and run the plan.

pub mod apply;
pub mod baseline;
pub mod cache;
pub mod create;
pub mod delete;
pub mod doctor;
pub mod engines;
pub mod exec;
pub mod expose;
mod fault_rules;
pub mod faults;
pub mod images;
pub mod listing;
pub mod logs;
mod mount_sources;
pub mod nodes;
pub mod owned;
mod perform;
pub mod pool;
pub mod ports;
pub mod power;
pub mod preview;
pub mod prune;
pub mod registries;
pub mod reload;
pub mod renew;
pub mod reset;
pub mod sleep;
pub mod snapshots;
pub mod status;
pub mod throwaway;
mod transaction;
pub mod upgrade;
#[cfg(target_os = "linux")]
pub mod wake;

pub use transaction::Request;

//! What users do with clusters. Each operation builds a plan and runs it.

pub mod access;
pub mod create;
pub mod delete;
pub mod logs;
pub mod power;
pub mod preview;
pub mod renew;
pub mod status;

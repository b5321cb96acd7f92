//! Tests of the real binary against real clusters. `hack/test` provides what they need.
//!
//! A cluster is costly, so each test makes one and runs many named checks on it. Tests marked
//! `#[ignore]` belong to `hack/matrix`.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod addons;
mod apply;
mod cli;
mod clients;
mod diagnosis;
mod etcd_nodes;
mod everyday;
mod extras;
mod failures;
mod fields;
mod ha;
mod interop;
mod interrupts;
mod lifecycle;
mod load;
mod portable;
mod prune;
mod races;
mod remote;
mod resize;
mod safety;
mod snapshots;
mod soak;
mod support;
mod upgrade;

//! Tests of the real binary against real clusters. `hack/test` provides what they need.
//!
//! A cluster is costly, so each test makes one and runs many named checks on it. The tests in
//! `matrix` and `soak` are marked `#[ignore]`, and `hack/matrix` and `hack/soak` run them.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod checks;
mod matrix;
mod scenarios;
mod soak;
mod support;

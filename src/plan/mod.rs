//! What to do, decided from what is wanted and what was observed. Everything here is pure.

pub mod apply;
pub mod available;
pub mod claims;
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "the agent does the rest"))]
pub mod expose;
pub mod failing;
mod forecast;
#[cfg(test)]
mod model;
mod planner;
pub mod ports;
pub mod power;
pub mod prune;
pub mod quorum;
pub mod recover;
pub mod reset;
pub mod resize;
pub mod rollback;
pub mod rollout;
pub mod setup;
pub mod shutdown;
#[cfg(target_os = "linux")]
pub mod sleep;
pub mod snapshot;
mod step;
pub mod traffic;
pub mod upgrade;
pub mod usable;
pub mod volumes;

pub use self::planner::{MAX_ROUNDS, Planner};
pub use self::step::{KubeadmCommand, Pods, Removal, Step, UpgradeStep, Volumes};

//! What a reset has to do, decided from etcd's objects and from what the nodes report.

mod key;
mod object;
mod pods;
mod record;
mod round;
#[cfg(test)]
mod tests;
mod verdict;
mod volumes;

pub use self::key::{Key, REGISTRY};
pub use self::object::Object;
pub use self::pods::{awaited, with_new_uids};
pub use self::record::{NodeRecord, Record, Shape};
pub use self::round::{Objects, Plan, Progress, Stage, plan, suspects};
#[cfg(target_os = "linux")]
pub use self::verdict::AGENT_MANAGER;
pub use self::verdict::{belongs_in_baseline, check_readable, is_left_alone, is_systems_work};
pub use self::volumes::{Survey, Volumes, to_copy};

//! Pools of clusters that tests lease one at a time.

mod keeper;
mod leases;
mod manage;

pub use self::keeper::Pool;
pub use self::leases::Lease;
pub use self::manage::{Load, WAIT_SECS, Wishes, create, delete, has_member, lease};

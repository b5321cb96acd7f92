//! What happens to a cluster between its creation and its deletion, besides changes of membership.

pub mod comeback;
mod etcd_floor;
pub mod power;
pub mod reconfigure;
pub mod release;
pub mod renew;
pub mod replace;
pub mod restore;
pub mod rollout;
pub mod save;
pub mod settle;
pub mod shutdown;
pub mod upgrade;
pub mod workers;

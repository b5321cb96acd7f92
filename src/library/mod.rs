//! The public Rust API.

mod builder;
mod cluster;
mod error;
mod job;
mod pool;

pub use self::builder::Builder;
pub use self::cluster::Cluster;
pub use self::error::Error;
pub use self::pool::Pool;

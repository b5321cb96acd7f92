//! Finding, building and loading images.

mod agent_copy;
mod build;
mod fetch;
mod find;
mod identity;
pub mod load;
mod share;

use std::sync::Arc;

pub use self::build::{
    Agent, BuildOptions, Source, build, build_traefik, clear_downloads, downloads, is_ours,
    offer_this_program, short_name, stale,
};
pub use self::find::{ensure_haproxy, ensure_node, ensure_registry, ensure_traefik};
pub use self::identity::identity;
pub use self::share::{find_node, share};

pub type Progress = Arc<dyn Fn(Report) + Send + Sync>;

pub fn silent() -> Progress {
    Arc::new(drop)
}

#[derive(Clone, Debug)]
pub enum Report {
    /// A line that stays.
    Notice(String),
    /// What is going on now; it replaces the last status.
    Status(String),
}

//! Creating a cluster with everything in it: by its setup, from the setup cache, or as a clone.

mod cluster;
mod recipe;
mod rollback;

pub use self::recipe::{CacheChoice, Recipe, create, if_planned};
pub use self::rollback::OnFailure;
pub use crate::tasks::create::Outcome;

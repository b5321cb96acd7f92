//! Config files, defaults and validation. `change` imports `read`, and both import `spec`.

mod change;
mod read;
mod spec;
#[cfg(test)]
mod tests;

pub use self::change::{diff, edits};
pub use self::read::flags::{NodeFlags, PublishedPort};
pub use self::read::load::{Loaded, load, parse};
pub use self::read::nearest::{Nearest, nearest};
pub use self::read::overrides::Overrides;
pub use self::spec::*;

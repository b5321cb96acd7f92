//! What differs between Unix and Windows. Both halves offer the same items.

mod offspring;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub use self::offspring::Offspring;
#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;
use crate::base::error::{Result, WrapErr};

/// A request to end.
#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Interrupt,
    Terminate,
    /// The terminal was closed.
    HangUp,
}

/// What tells this machine from the engine's.
pub struct Identity {
    pub kernel: String,
    pub host_name: String,
}

/// Makes a temporary directory that only this user may enter.
pub fn private_directory(prefix: &str) -> Result<tempfile::TempDir> {
    let mut builder = tempfile::Builder::new();
    make_private(&mut builder);
    builder.prefix(prefix).tempdir().wrap_err("cannot make a temporary directory")
}

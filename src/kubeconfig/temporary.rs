//! A place for a kubeconfig with one cluster, so that a program which gets it can reach no other.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::base::error::Result;
use crate::base::os;

/// A temporary kubeconfig, which is removed on drop.
pub struct Temporary {
    pub path: PathBuf,
    _home: TempDir,
}

impl Temporary {
    /// `prefix` begins the name of the file's directory.
    pub fn new(prefix: &str) -> Result<Self> {
        let home = os::private_directory(prefix)?;
        Ok(Self { path: std::path::absolute(home.path().join("kubeconfig"))?, _home: home })
    }
}

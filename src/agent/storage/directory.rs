//! A volume's directory, and what a helper pod does to it on the node.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::str::FromStr;

use crate::error::{Result, WrapErr};

pub const ROOT: &str = "/var/local-path-provisioner";

/// A name directly under the root. Nothing else can be named, so nothing else can be removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Directory(String);

impl Directory {
    /// Names the claim too, for people who look for their data.
    pub fn new(volume: &str, namespace: &str, claim: &str) -> Self {
        const NAME_MAX: usize = 255;
        Self(format!("{volume}_{namespace}_{claim}").chars().take(NAME_MAX).collect())
    }

    pub fn at(path: &str) -> Option<Self> {
        path.strip_prefix(ROOT)?.strip_prefix('/')?.parse().ok()
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn path(&self) -> String {
        format!("{ROOT}/{}", self.0)
    }
}

impl FromStr for Directory {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        if name.starts_with("pvc-") && !name.contains('/') {
            Ok(Self(name.to_owned()))
        } else {
            Err("a volume's directory starts with pvc- and has no slash")
        }
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Create,
    Remove,
}

impl Job {
    pub fn word(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Remove => "remove",
        }
    }

    /// Doing a job twice is harmless.
    pub fn run(self, root: &Path, directory: &Directory) -> Result<()> {
        let path = root.join(directory.name());
        let outcome = match self {
            // Open to all, because the pod's user is not known and fsGroup skips host paths.
            Self::Create => fs::create_dir_all(&path)
                .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o777))),
            Self::Remove => match fs::remove_dir_all(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                outcome => outcome,
            },
        };
        outcome.wrap_err_with(|| format!("cannot {} {}", self.word(), path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_can_be_repeated_and_follow_no_link() {
        let root = tempfile::tempdir().unwrap();
        let directory = Directory::new("pvc-1", "shop", &"long".repeat(63));
        let (path, outside) = (root.path().join(directory.name()), root.path().join("outside"));
        Job::Create.run(root.path(), &directory).unwrap();
        fs::create_dir_all(outside.join("kept")).unwrap();
        std::os::unix::fs::symlink(&outside, path.join("link")).unwrap();

        Job::Create.run(root.path(), &directory).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o7777, 0o777);
        assert!(path.join("link").exists());

        Job::Remove.run(root.path(), &directory).unwrap();
        Job::Remove.run(root.path(), &directory).unwrap();
        assert!(!path.exists());
        assert!(outside.join("kept").exists());
    }

    #[test]
    fn only_a_volume_under_the_root_is_a_directory() {
        assert_eq!(Directory::at(&format!("{ROOT}/pvc-1_a_b")).unwrap().name(), "pvc-1_a_b");
        for rest in ["", "/", "/..", "/pvc-1/../..", "-other/pvc-1", "/data"] {
            assert_eq!(Directory::at(&format!("{ROOT}{rest}")), None, "{rest}");
        }
    }
}

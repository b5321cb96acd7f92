//! A volume's directory, and what a helper pod does to it on the node.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::str::FromStr;

use crate::error::{Result, WrapErr, ensure};
use crate::render::paths::SHARED;

const LOCAL: &str = "/var/local-path-provisioner";

/// Where directories lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Root {
    /// On one node.
    Local,
    /// In the volume that all nodes have mounted.
    Shared,
}

impl Root {
    pub fn path(self) -> &'static str {
        match self {
            Self::Local => LOCAL,
            Self::Shared => SHARED,
        }
    }

    /// What a helper mounts. Only from above can it see whether the shared volume is there.
    pub fn mounted(self) -> &'static str {
        match self {
            Self::Local => LOCAL,
            Self::Shared => "/var",
        }
    }
}

/// A name directly under a root. Nothing else can be named, so nothing else can be removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Directory {
    pub root: Root,
    name: String,
}

impl Directory {
    /// Names the claim too, for people who look for their data.
    pub fn new(root: Root, volume: &str, namespace: &str, claim: &str) -> Self {
        const NAME_MAX: usize = 255;
        Self {
            root,
            name: format!("{volume}_{namespace}_{claim}").chars().take(NAME_MAX).collect(),
        }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.root.path(), self.name)
    }
}

impl FromStr for Directory {
    type Err = &'static str;

    fn from_str(path: &str) -> Result<Self, Self::Err> {
        // Helpers that an earlier provisioner started have only the name.
        let (parent, name) = path.rsplit_once('/').unwrap_or((LOCAL, path));
        let root = [Root::Local, Root::Shared].into_iter().find(|root| root.path() == parent);
        let root = root.filter(|_| name.starts_with("pvc-"));
        let root =
            root.ok_or("a volume's directory starts with pvc-, and lies directly under a root")?;
        Ok(Self { root, name: name.to_owned() })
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

    /// In a helper pod.
    pub fn run(self, directory: &Directory) -> Result<()> {
        if directory.root == Root::Shared {
            let mounts = fs::read_to_string("/proc/self/mounts")?;
            ensure!(
                mounts.lines().any(|line| line.split(' ').nth(1) == Some(SHARED)),
                "the nodes share no volume at {SHARED}: ask for ReadWriteOnce, or create the \
                 cluster again with this kindrs, on one engine"
            );
        }
        self.run_at(Path::new(&directory.path()))
    }

    /// Doing a job twice is harmless.
    fn run_at(self, path: &Path) -> Result<()> {
        let outcome = match self {
            // Open to all, because the pod's user is not known, and few pods set fsGroup.
            Self::Create => fs::create_dir_all(path)
                .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o777))),
            Self::Remove => match fs::remove_dir_all(path) {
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
        let directory = Directory::new(Root::Local, "pvc-1", "shop", &"long".repeat(63));
        let (path, outside) = (root.path().join(directory.name), root.path().join("outside"));
        Job::Create.run_at(&path).unwrap();
        fs::create_dir_all(outside.join("kept")).unwrap();
        std::os::unix::fs::symlink(&outside, path.join("link")).unwrap();

        Job::Create.run_at(&path).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o7777, 0o777);
        assert!(path.join("link").exists());

        Job::Remove.run_at(&path).unwrap();
        Job::Remove.run_at(&path).unwrap();
        assert!(!path.exists());
        assert!(outside.join("kept").exists());
    }

    #[test]
    fn only_a_volume_under_the_root_is_a_directory() {
        for root in [Root::Local, Root::Shared] {
            let at = |rest: &str| format!("{}{rest}", root.path()).parse::<Directory>().ok();
            assert_eq!(at("/pvc-1_a_b"), Some(Directory::new(root, "pvc-1", "a", "b")));
            for rest in ["", "/", "/..", "/pvc-1/../..", "/../pvc-1", "-other/pvc-1", "/data"] {
                assert_eq!(at(rest), None, "{rest}");
            }
        }
    }
}

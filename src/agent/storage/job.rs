//! What a helper pod does to a volume's directory.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use rustix::fs::Mode;

use crate::base::error::{Result, WrapErr, ensure};
use crate::render::paths::SHARED;
use crate::render::volumes::{Directory, Root};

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

    /// Does the job. This runs in a helper pod.
    pub fn run(self, directory: &Directory) -> Result<()> {
        if directory.root == Root::Shared {
            let mounts = fs::read_to_string("/proc/self/mounts")?;
            ensure!(
                mounts.lines().any(|line| line.split(' ').nth(1) == Some(SHARED)),
                "the nodes share no volume at {SHARED}: ask for ReadWriteOnce, or create the \
                 cluster again with this kindrs, on one engine"
            );
        }
        // Open to all, because the pod's user is not known, and few pods set fsGroup.
        rustix::process::umask(Mode::empty());
        self.run_at(Path::new(&directory.path()))
    }

    /// Doing a job twice is harmless.
    fn run_at(self, path: &Path) -> Result<()> {
        let outcome = match self {
            // One that exists keeps its mode: after a setup has made it, a pod may be using it.
            Self::Create => fs::create_dir_all(path),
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
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn jobs_can_be_repeated_and_follow_no_link() {
        let root = tempfile::tempdir().unwrap();
        let directory = Directory::new(Root::Local, "pvc-1", "shop", &"long".repeat(63));
        let path = root.path().join(crate::render::paths::file_name(&directory.path()));
        let outside = root.path().join("outside");
        Job::Create.run_at(&path).unwrap();
        fs::create_dir_all(outside.join("kept")).unwrap();
        std::os::unix::fs::symlink(&outside, path.join("link")).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();

        Job::Create.run_at(&path).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o7777, 0o700);
        assert!(path.join("link").exists());

        Job::Remove.run_at(&path).unwrap();
        Job::Remove.run_at(&path).unwrap();
        assert!(!path.exists());
        assert!(outside.join("kept").exists());
    }
}

//! A file that gets its name only when it is whole, and of which a killed process leaves nothing.

use std::fs::{self, File};
use std::io;
use std::path::Path;
#[cfg(target_os = "linux")]
use std::path::PathBuf;

use tempfile::NamedTempFile;

const PREFIX: &str = ".kindrs-unfinished-";

/// A file that is still being written. Only its owner can read it.
pub enum UnfinishedFile {
    /// The path is that by which this process can open it again.
    #[cfg(target_os = "linux")]
    Unnamed(#[allow(dead_code, reason = "it keeps the file")] File, PathBuf),
    /// A hidden file, where the system has no unnamed ones. The next one in its directory removes
    /// what a killed process left.
    Hidden(NamedTempFile),
}

impl UnfinishedFile {
    pub fn create_in(directory: &Path) -> io::Result<Self> {
        remove_abandoned(directory);
        #[cfg(target_os = "linux")]
        if let Some(file) = Self::unnamed(directory) {
            return Ok(file);
        }
        let file = tempfile::Builder::new().prefix(PREFIX).tempfile_in(directory)?;
        // On Windows, a lock would keep out our own other handles. Without locks, none is removed.
        if cfg!(unix) {
            drop(file.as_file().try_lock());
        }
        Ok(Self::Hidden(file))
    }

    #[cfg(target_os = "linux")]
    fn unnamed(directory: &Path) -> Option<Self> {
        use rustix::fs::{Mode, OFlags};
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(directory, flags, Mode::RUSR | Mode::WUSR).ok()?);
        let path =
            PathBuf::from(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file)));
        path.exists().then_some(Self::Unnamed(file, path))
    }

    pub fn path(&self) -> &Path {
        match self {
            #[cfg(target_os = "linux")]
            Self::Unnamed(_, path) => path,
            Self::Hidden(file) => file.path(),
        }
    }

    /// Takes the place of any file at `target`, which is in the same directory.
    pub fn finish(self, target: &Path) -> io::Result<()> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Unnamed(_, ref path) => {
                use rustix::fs::{AtFlags, CWD, linkat};
                let link = |name: &Path| Ok(linkat(CWD, path, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
                // A link cannot replace a file.
                link(target).or_else(|_: io::Error| {
                    let directory = std::path::absolute(target)?.with_file_name("");
                    let linked =
                        tempfile::Builder::new().prefix(PREFIX).make_in(directory, link)?;
                    linked.persist(target).map_err(|failure| failure.error)
                })
            }
            Self::Hidden(file) => file.persist(target).map(drop).map_err(|failure| failure.error),
        }
    }
}

/// Removes the hidden files that killed processes left, and ignores failures.
fn remove_abandoned(directory: &Path) {
    let Some(entries) = fs::read_dir(directory).ok().filter(|_| cfg!(unix)) else { return };
    for entry in entries.flatten() {
        // A new one may not be locked yet.
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && age().is_some_and(|age| age.as_secs() >= 60)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            drop(fs::remove_file(entry.path()));
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn nothing_shows_until_it_is_whole_and_what_a_kill_left_goes() {
        let directory = tempfile::tempdir().unwrap();
        let count = || fs::read_dir(directory.path()).unwrap().count();
        let left = File::create(directory.path().join(format!("{PREFIX}left"))).unwrap();
        left.set_modified(std::time::UNIX_EPOCH).unwrap();
        let target = directory.path().join("target");
        for (earlier, text) in ["first", "second"].into_iter().enumerate() {
            let file = UnfinishedFile::create_in(directory.path()).unwrap();
            fs::write(file.path(), text).unwrap();
            assert_eq!(count(), earlier);
            file.finish(&target).unwrap();
            assert_eq!((fs::read_to_string(&target).unwrap().as_str(), count()), (text, 1));
        }
    }
}

//! Locking and replacing a file that kubectl and others use at the same time.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rand::Rng;

use crate::base::error::{Hint, Result, WrapErr, bail, ensure, eyre};
use crate::base::{deadline, os};

/// The size limit, which leaves room for thousands of clusters.
const MAX_BYTES: u64 = 32 << 20;

/// kubectl's lock: a file beside the kubeconfig that exists while someone writes.
pub(super) struct Lock(PathBuf);

impl Lock {
    /// Takes the lock. Returns `None` for a device, or in a directory where nobody could make one.
    pub fn take(path: &Path) -> Result<Option<Self>> {
        if is_special(path) {
            return Ok(None);
        }
        fs::create_dir_all(directory(path)).wrap_err("cannot create its directory")?;
        let lock = path.with_added_extension("lock");
        let give_up = Instant::now() + deadline::secs(20);
        while Instant::now() < give_up {
            match File::create_new(&lock) {
                Ok(_) => return Ok(Some(Self(lock))),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) if is_forbidden(&error) => return Ok(None),
                Err(error) => return Err(error).wrap_err("cannot lock it"),
            }
            std::thread::sleep(Duration::from_millis(rand::thread_rng().gen_range(2..30)));
        }
        Err(eyre!("another program has locked it"))
            .hint(format!("if no kubectl or kind is running, delete {}", lock.display()))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // If this fails, the next writer's error names the file.
        fs::remove_file(&self.0).ok();
    }
}

/// Reads a file. A missing file and a device both read as empty.
pub(super) fn read(path: &Path) -> Result<String> {
    ensure!(!path.is_dir(), "it is a directory");
    if is_special(path) {
        return Ok(String::new());
    }
    if path.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
        return Err(eyre!("it is over the limit of {} MiB", MAX_BYTES >> 20).hint(
            "remove entries that you no longer use, or name another file with --kubeconfig",
        ));
    }
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        other => Ok(other?),
    }
}

pub(super) fn check_writable(path: &Path) -> Result<()> {
    let path = resolve(path)?;
    if path.is_file() {
        File::options().write(true).open(&path)?;
    } else if !path.exists() {
        let nearest = directory(&path).ancestors().find(|dir| dir.exists());
        tempfile::tempfile_in(nearest.unwrap_or(Path::new(".")))?;
    }
    Ok(())
}

/// Replaces a file's text atomically, unless only writing in place preserves the file.
pub(super) fn replace(path: &Path, text: &str) -> Result<()> {
    if is_special(path) {
        return Ok(fs::write(path, text)?);
    }
    let path = resolve(path)?;
    // Opening it also respects a read-only file, which a rename would not.
    let mut file = match File::options().write(true).open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(directory(&path))?;
            return Ok(swap(&path, text, None)?);
        }
        other => other?,
    };
    let old = file.metadata()?;
    if !os::has_other_names(&old) {
        match swap(&path, text, Some(&old)) {
            // A mount point, a closed directory, or an owner that we cannot give the new file.
            Err(error) if error.kind() == ErrorKind::ResourceBusy || is_forbidden(&error) => {}
            other => return Ok(other?),
        }
    }
    // Blank lines claim the room first, so that a full disk shows before any content has changed.
    let padding = "\n".repeat((text.len() as u64).saturating_sub(old.len()) as usize);
    file.seek(SeekFrom::Start(old.len()))?;
    if let Err(error) = file.write_all(padding.as_bytes()).and_then(|()| file.sync_all()) {
        file.set_len(old.len())?;
        return Err(error.into());
    }
    file.rewind()?;
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)?;
    Ok(file.sync_all()?)
}

fn swap(path: &Path, text: &str, old: Option<&Metadata>) -> io::Result<()> {
    // Temporary files start as 0600, which is right for a new kubeconfig.
    let mut new = tempfile::Builder::new().prefix(".kindrs-").tempfile_in(directory(path))?;
    new.write_all(text.as_bytes())?;
    if let Some(old) = old {
        os::copy_owner(old, new.as_file())?;
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file().sync_all()?;
    new.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Follows symbolic links, also to a file that does not exist yet.
fn resolve(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path = directory(&path).join(target);
    }
    bail!("its symbolic links form a loop")
}

fn directory(path: &Path) -> &Path {
    path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn is_special(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| !found.is_file())
}

fn is_forbidden(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
}

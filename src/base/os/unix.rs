//! Linux and macOS.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, IsTerminal};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{self, Pid};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use super::{Identity, Signal};

/// Waits for a signal. From this call on, a signal no longer ends the process.
pub fn next_signal() -> io::Result<impl Future<Output = Signal>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Elsewhere it may be ignored on purpose, as under nohup.
    let mut hangup =
        io::stderr().is_terminal().then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Signal::Interrupt,
            _ = terminate.recv() => Signal::Terminate,
            Some(()) = async { hangup.as_mut()?.recv().await } => Signal::HangUp,
        }
    })
}

/// Gives a child the signal that this process got.
pub fn pass_on(signal: Signal, child: &Child) -> io::Result<()> {
    let signal = match signal {
        // A terminal has sent Ctrl-C to the child too, and many programs take a second one badly.
        Signal::Interrupt if io::stderr().is_terminal() => return Ok(()),
        Signal::Interrupt => process::Signal::INT,
        Signal::Terminate => process::Signal::TERM,
        Signal::HangUp => process::Signal::HUP,
    };
    Ok(pid(child.id()).map_or(Ok(()), |pid| process::kill_process(pid, signal))?)
}

/// Lets [`interrupt_group`] and [`kill_group`] reach the program and its children.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

pub fn interrupt_group(leader: Option<u32>) {
    if let Some(group) = pid(leader) {
        process::kill_process_group(group, process::Signal::INT).ok();
    }
}

pub fn kill_group(leader: Option<u32>) {
    if let Some(group) = pid(leader) {
        process::kill_process_group(group, process::Signal::KILL).ok();
    }
}

pub(super) fn kill(id: u32) {
    if let Some(pid) = pid(Some(id)) {
        process::kill_process(pid, process::Signal::KILL).ok();
    }
}

/// Returns a file's permission bits.
pub fn mode(file: &Metadata) -> u32 {
    file.mode() & 0o7777
}

fn pid(id: Option<u32>) -> Option<Pid> {
    Pid::from_raw(id?.try_into().ok()?)
}

/// Returns the exit code as a shell gives it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).map_or(1, |code| code as u8)
}

pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

pub fn has_other_names(file: &Metadata) -> bool {
    file.nlink() > 1
}

/// Takes all rights from users outside the file's owner and group. A file of another owner stays as it is.
pub fn close_to_strangers(path: &std::path::Path) {
    if let Some(file) =
        path.metadata().ok().filter(|file| file.is_file() && file.mode() & 0o007 != 0)
    {
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode(&file) & !0o007)).ok();
    }
}

pub fn others_can_read(file: &Metadata) -> bool {
    file.mode() & 0o044 != 0
}

/// Returns whether this process's user owns the file.
pub fn is_own(file: &Metadata) -> bool {
    file.uid() == process::geteuid().as_raw()
}

pub fn computer_name() -> String {
    identity().map(|this| this.host_name).unwrap_or_default()
}

pub fn copy_owner(from: &Metadata, to: &File) -> io::Result<()> {
    fchown(to, Some(from.uid()), Some(from.gid()))
}

/// Makes the builder create a directory that only this user may enter.
pub fn make_private(builder: &mut tempfile::Builder<'_, '_>) {
    builder.permissions(Permissions::from_mode(0o700));
}

pub fn identity() -> Option<Identity> {
    let names = rustix::system::uname();
    let [kernel, host_name] =
        [names.release(), names.nodename()].map(|name| name.to_string_lossy().into_owned());
    Some(Identity { kernel, host_name })
}

/// Returns the free bytes, without the reserved blocks, which the engine may not be able to use.
pub fn free_space(path: &str) -> Option<u64> {
    rustix::fs::statvfs(path).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// While this lives, every key reaches standard input at once, Ctrl-C too.
pub struct RawTerminal(Termios);

impl RawTerminal {
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }

    /// Returns the columns and rows.
    pub fn size(&self) -> Option<(u16, u16)> {
        termios::tcgetwinsize(io::stdout()).ok().map(|size| (size.ws_col, size.ws_row))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
    }
}

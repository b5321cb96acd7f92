//! Windows. The engine runs in a virtual machine there, and files take their rights from their folder.

use std::fs::{File, Metadata};
use std::io;
use std::os::windows::fs::FileExt;
use std::process::ExitStatus;

use tokio::process::{Child, Command};
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};

use super::{Identity, Signal};

pub fn next_signal() -> io::Result<impl Future<Output = Signal>> {
    let mut interrupt = ctrl_c()?;
    let mut terminate = ctrl_break()?;
    let mut close = ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Signal::Interrupt,
            _ = terminate.recv() => Signal::Terminate,
            _ = close.recv() => Signal::HangUp,
        }
    })
}

/// Does nothing: the console has already signalled every process that is attached to it.
pub fn pass_on(_: Signal, _: &Child) -> io::Result<()> {
    Ok(())
}

pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.kill_on_drop(true)
}

pub fn interrupt_group(_: Option<u32>) {}

/// Finds the children only while their parent runs.
pub fn kill_group(leader: Option<u32>) {
    leader.into_iter().for_each(kill);
}

pub(super) fn kill(id: u32) {
    let mut command = std::process::Command::new("taskkill");
    command.args(["/F", "/T", "/PID", &id.to_string()]).output().ok();
}

/// Returns the read-only flag, the only permission bit that Windows has.
pub fn mode(file: &Metadata) -> u32 {
    file.permissions().readonly().into()
}

/// Returns the exit code, or 1 if it does not fit in a byte.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().and_then(|code| code.try_into().ok()).unwrap_or(1)
}

pub fn read_exact_at(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        let length = file.seek_read(buffer, offset)?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        buffer = &mut buffer[length..];
        offset += length as u64;
    }
    Ok(())
}

/// Returns true, as stable Rust cannot count hard links. Writing in place is right either way, and
/// keeps the file's rights.
pub fn has_other_names(_: &Metadata) -> bool {
    true
}

pub fn close_to_strangers(_: &std::path::Path) {}

pub fn others_can_read(_: &Metadata) -> bool {
    false
}

/// Returns true, as stable Rust cannot tell a file's owner.
pub fn is_own(_: &Metadata) -> bool {
    true
}

pub fn computer_name() -> String {
    std::env::var("COMPUTERNAME").unwrap_or_default()
}

pub fn copy_owner(_: &Metadata, _: &File) -> io::Result<()> {
    Ok(())
}

/// Does nothing: the temporary directory is already the user's own.
pub fn make_private(_: &mut tempfile::Builder<'_, '_>) {}

pub fn identity() -> Option<Identity> {
    None
}

pub fn free_space(_: &str) -> Option<u64> {
    None
}

pub struct RawTerminal(());

impl RawTerminal {
    pub fn enter() -> io::Result<Self> {
        crossterm::terminal::enable_raw_mode().map(Self)
    }

    pub fn size(&self) -> Option<(u16, u16)> {
        crossterm::terminal::size().ok()
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        crossterm::terminal::disable_raw_mode().ok();
    }
}

//! Programs on the host.

use std::path::PathBuf;
use std::process::Stdio;

use tokio::process::Command;

use crate::deadline;
use crate::engine::last_lines;
use crate::error::{Result, WrapErr, ensure};

/// Looks a program up on PATH.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file())
}

/// Returns what the program printed; a failure carries the end of its output.
pub async fn run(command: &mut Command) -> Result<String> {
    let program = PathBuf::from(command.as_std().get_program());
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    // It is not killed on drop: mmdebstrap has mounts to undo, and Ctrl-C reaches it by itself.
    let output = command.stdin(Stdio::null()).env("LC_ALL", "C").output();
    let output = async { output.await.wrap_err_with(|| format!("cannot run {name}")) };
    let output = deadline::within(deadline::secs(1800), &name, output).await?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
    let status = output.status;
    ensure!(
        status.success(),
        "{name} failed ({status}):\n{}",
        last_lines(&(stdout + "\n" + stderr))
    );
    Ok(stdout.into_owned())
}

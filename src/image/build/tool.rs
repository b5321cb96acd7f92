//! Programs on the host.

use std::path::PathBuf;
use std::process::Stdio;

use tokio::process::Command;

use crate::base::error::{Result, WrapErr, ensure};
use crate::base::{deadline, os};
use crate::engine::last_lines;

/// Looks a program up on PATH.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let name = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    std::env::split_paths(&path).map(|dir| dir.join(&name)).find(|file| file.is_file())
}

/// Interrupts a program and its children when dropped. Killed, mmdebstrap would leave its mounts.
struct Running(Option<u32>);

impl Drop for Running {
    fn drop(&mut self) {
        os::interrupt_group(self.0);
    }
}

/// Returns what the program printed; a failure carries the end of its output.
pub async fn run(command: &mut Command) -> Result<String> {
    let program = PathBuf::from(command.as_std().get_program());
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).env("LC_ALL", "C");
    let child = os::in_own_group(command).spawn().wrap_err_with(|| format!("cannot run {name}"))?;
    let mut running = Running(child.id());
    let output = async {
        let output = child.wait_with_output().await;
        running.0 = None;
        Ok(output?)
    };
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

//! Programs that a setup runs on this machine.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use super::variables;
use crate::base::error::{self, Hint, Result, WrapErr, eyre};
use crate::base::os::{self, Offspring};
use crate::base::{secrets, verbose};
use crate::config::setup::{Program, Run, Setup};
use crate::engine::last_lines;
use crate::health::diagnosis::Budget;
use crate::kubeconfig::Temporary;
use crate::provision::Env;

/// How long a program gets to end once it is asked to. The executor allows a second more.
const GRACE: Duration = Duration::from_secs(3);
const TAIL_BYTES: u64 = 64 << 10;

pub(super) struct Host<'a> {
    pub env: &'a Env,
    pub directory: &'a Path,
    /// The cluster's kubeconfig, or `None` before the cluster exists.
    pub kubeconfig: Option<Temporary>,
}

/// The program is not installed.
#[derive(Debug, thiserror::Error)]
#[error("{0} was not found")]
pub(super) struct Missing(String);

/// All that a program has started. Dropping this kills them, unless they are wanted.
struct ChildProcesses {
    leader: Option<u32>,
    offspring: Offspring,
    are_wanted: bool,
}

impl Drop for ChildProcesses {
    fn drop(&mut self) {
        if !self.are_wanted {
            os::kill_group(self.leader);
            self.offspring.kill();
        }
    }
}

impl<'a> Host<'a> {
    pub fn new(env: &'a Env, setup: &'a Setup) -> Self {
        Self { env, directory: &setup.directory, kubeconfig: None }
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory).stdin(Stdio::null()).kill_on_drop(true);
        if let Some(Temporary { path, .. }) = &self.kubeconfig {
            variables::aim_at(&mut command, &self.env.name, path);
        }
        command
    }

    /// A command that `is_cached` sees no variable that could change its result unnoticed.
    pub async fn run(&self, run: &Run, is_cached: bool, budget: Budget) -> Result<()> {
        let Run { program, args, env, .. } = run;
        let mut command = match program {
            Program::InPath(name) => self.command(name),
            Program::File(path) => self.command(&path.full),
        };
        if is_cached {
            variables::confine(&mut command, env);
        }
        let log = tempfile::tempfile()?;
        command.args(args).stdout(log.try_clone()?);
        match (self.finish(command, log, budget).await, program) {
            // The file itself has just been read.
            (Err(error), Program::File(path)) if error::is::<Missing>(&error) => {
                Err(eyre!("the interpreter that {} names was not found", path.written)
                    .hint("check its first line, and that it has Unix line endings"))
            }
            (Err(error), _) if is_cached => Err(error.hint(
                "with the cache, a command sees only a few variables; name others in its `env`",
            )),
            (ended, _) => ended,
        }
    }

    /// Runs a command, and returns its output.
    pub async fn output(&self, mut command: Command, budget: Budget) -> Result<File> {
        let mut output = tempfile::tempfile()?;
        command.stdout(output.try_clone()?);
        self.finish(command, tempfile::tempfile()?, budget).await?;
        output.rewind()?;
        Ok(output)
    }

    /// Outputs are files, since whatever the program leaves running would keep a pipe open.
    async fn finish(&self, mut command: Command, log: File, budget: Budget) -> Result<()> {
        let name = command.as_std().get_program().display().to_string();
        let offspring = Offspring::of(&mut command);
        let mut child = match os::in_own_group(command.stderr(log.try_clone()?)).spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Missing(name).into()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(eyre!("cannot run {name}: {error}").hint("make it executable"));
            }
            spawned => spawned.wrap_err_with(|| format!("cannot run {name}"))?,
        };
        let mut children = ChildProcesses { leader: child.id(), offspring, are_wanted: false };
        let ended = tokio::select! {
            status = child.wait() => Ok(status?),
            () = self.env.executor.interrupt.cancelled() => Err(None),
            () = tokio::time::sleep_until(budget.end) => Err(Some(budget.limit)),
        };
        if ended.is_err() {
            os::interrupt_group(child.id());
            drop(tokio::time::timeout(GRACE, child.wait()).await);
        }
        children.are_wanted = ended.is_ok_and(|status| status.success());
        drop(children);
        let said = secrets::hide(&tail(log)?);
        tracing::debug!(target: verbose::STEPS, "{name}:\n{}", said.trim_end());
        let said: String = last_lines(&said).lines().map(|line| format!("\n  {line}")).collect();
        match ended {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(eyre!("{name} exited with {}{said}", os::exit_code(status))),
            Err(Some(limit)) => Err(eyre!("{name} did not end within {limit:?}{said}")
                .hint("`timeout` gives a step more time")),
            Err(None) => Err(eyre!("interrupted")),
        }
    }
}

fn tail(mut log: File) -> Result<String> {
    let mut bytes = Vec::new();
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    log.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

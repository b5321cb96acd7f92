//! Running a user's command against a cluster that serves tests.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use tokio::process::{Child, Command};

use super::args;
use super::session::Session;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, eyre, message};
use crate::base::os::{self, Offspring, Signal};
use crate::engine::Engine;
use crate::ops::logs;
use crate::ops::owned::Owned;
use crate::ui;

#[derive(clap::Args)]
#[group(skip)]
pub struct TestCommand {
    /// Where the cluster's logs go after a failure [default: a new temporary directory]
    #[arg(long, value_name = "DIR", value_parser = args::maybe_empty_path())]
    logs: Option<PathBuf>,
    /// The program and its arguments. It gets KUBECONFIG, KIND_CLUSTER_NAME and KIND_CLUSTER
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Ends the program with this code, and without a message.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
pub struct Exit(pub u8);

impl TestCommand {
    pub fn logs(&self) -> Option<&Path> {
        args::non_empty(&self.logs)
    }

    /// Returns the code that a shell would give, and saves the logs unless that is 0 or the user has pressed Ctrl-C.
    pub async fn run(&self, session: &Session, engine: &Engine, cluster: &Owned) -> Result<u8> {
        let mut command = Command::new(&self.command[0]);
        cluster.aim(command.args(&self.command[1..]));
        let offspring = Offspring::of(&mut command);
        let mut child = match command.kill_on_drop(true).spawn() {
            Ok(child) => child,
            Err(error) => {
                ui::print_error(&eyre!("cannot run {}: {error}", self.command[0].display()));
                return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
            }
        };
        let signal = tokio::select! {
            status = child.wait() => {
                let code = os::exit_code(status.wrap_err("cannot wait for the command")?);
                if code != 0 {
                    self.save_logs(session, engine, cluster).await;
                }
                return Ok(code);
            }
            signal = session.interrupts.received() => signal,
        };
        let (status, ()) =
            tokio::join!(end(&mut child, signal), self.save_logs(session, engine, cluster));
        offspring.kill();
        Ok(os::exit_code(status.wrap_err("cannot wait for the command")?))
    }

    /// A CI runner that has sent SIGTERM kills soon after, so the logs then get a few seconds.
    async fn save_logs(&self, session: &Session, engine: &Engine, cluster: &Owned) {
        let out_of_time = async {
            if session.interrupts.received().await == Signal::Terminate {
                tokio::time::sleep(deadline::secs(5)).await;
            }
        };
        let mut place = None;
        let save = async {
            let dir = place.insert(logs::directory(self.logs())?);
            cluster.save_logs(engine, Some(dir)).await
        };
        let saved = tokio::select! {
            biased;
            () = out_of_time => None,
            saved = save => Some(saved),
        };
        match (saved, place) {
            (Some(Err(error)), _) => {
                session.events.warn(format!("no logs were saved: {}", message(&error)))
            }
            (_, Some(dir)) => {
                session.events.notice(format!("The nodes' logs are in {}", dir.display()))
            }
            (_, None) => {}
        }
    }
}

/// Leaves time to delete the cluster before a CI runner loses patience.
async fn end(child: &mut Child, signal: Signal) -> std::io::Result<ExitStatus> {
    os::pass_on(signal, child)?;
    if tokio::time::timeout(deadline::secs(4), child.wait()).await.is_err() {
        child.start_kill()?;
    }
    child.wait().await
}

/// Combines the command's result with that of what followed it.
pub fn exit_with(code: Result<u8>, afterwards: Result<()>) -> Result<()> {
    if matches!(code, Ok(0)) {
        return afterwards;
    }
    afterwards.unwrap_or_else(|error| ui::print_error(&error));
    Err(Exit(code?).into())
}

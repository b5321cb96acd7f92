//! Running a user's command against a cluster that serves tests.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::args;
use super::program::Program;
use super::session::Session;
use crate::base::deadline;
use crate::base::error::{Result, message};
use crate::base::os::Signal;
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
        let mut program = match Program::start(&self.command, cluster) {
            Ok(program) => program,
            Err(code) => return Ok(code),
        };
        let signal = tokio::select! {
            code = program.wait() => {
                let code = code?;
                if code != 0 {
                    self.save_logs(session, engine, cluster).await;
                }
                return Ok(code);
            }
            signal = session.interrupts.received() => signal,
        };
        tokio::join!(program.end(signal), self.save_logs(session, engine, cluster)).0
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

/// Combines the command's result with that of what followed it.
pub fn exit_with(code: Result<u8>, afterwards: Result<()>) -> Result<()> {
    if matches!(code, Ok(0)) {
        return afterwards;
    }
    afterwards.unwrap_or_else(|error| ui::print_error(&error));
    Err(Exit(code?).into())
}

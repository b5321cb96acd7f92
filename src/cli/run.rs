//! `run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitStatus;

use tokio::process::{Child, Command};

use super::args::{self, ClusterFlags};
use super::session::Session;
use super::{create, ports};
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, eyre, message};
use crate::base::os::{self, Offspring, Signal};
use crate::ops::engines::for_engine;
use crate::ops::throwaway::{Throwaway, fresh_name};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's config, or - for stdin [default: one node]
    #[arg(short = 'f', long, value_name = "FILE", value_parser = args::maybe_empty_path())]
    config: Option<PathBuf>,
    /// The cluster's name [default: a new one, whatever the config says]
    #[arg(short, long)]
    name: Option<String>,
    #[command(flatten)]
    flags: ClusterFlags,
    #[command(flatten)]
    start: args::Start,
    /// Where the nodes' logs go after a failure [default: a new temporary directory]
    #[arg(long, value_name = "DIR", value_parser = args::maybe_empty_path())]
    logs: Option<PathBuf>,
    /// The program and its arguments. It gets KUBECONFIG and KIND_CLUSTER_NAME
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Ends the program with this code, and without a message.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
pub struct Exit(pub u8);

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let name = args.name.filter(|name| !name.is_empty()).unwrap_or_else(fresh_name);
    let loaded =
        create::load(session, args::non_empty(&args.config), &args.flags.overrides(Some(name)))?;
    let engine = session.engine().await?;
    let events = &session.events;
    let logs = args::non_empty(&args.logs);
    let name = loaded.spec.name.to_string();
    let executor = session.executor();
    events.notice(format!("Creating cluster {name:?} ..."));
    let recipe = args.start.recipe(for_engine(loaded, &engine).await?);
    let cluster = Throwaway::create(&engine, &executor, name, recipe, logs).await?;

    let code = match ports::show_ingress(session, &engine, &cluster.name).await {
        Ok(()) => execute(session, &cluster, &args.command).await,
        Err(error) => Err(error),
    };
    if !matches!(code, Ok(0)) {
        match executor.interrupt.run_until_cancelled(cluster.save_logs(&engine, logs)).await {
            Some(Ok(dir)) => events.notice(format!("The nodes' logs are in {}", dir.display())),
            Some(Err(error)) => events.warn(format!("no logs were saved: {}", message(&error))),
            None => {}
        }
    }
    events.notice(format!("Deleting cluster {:?} ...", cluster.name));
    match (code, cluster.delete(&engine).await) {
        (Ok(0), deleted) => deleted,
        (code, deleted) => {
            deleted.unwrap_or_else(|error| ui::print_error(&error));
            Err(Exit(code?).into())
        }
    }
}

/// Returns the code that a shell would give.
async fn execute(session: &Session, cluster: &Throwaway, words: &[OsString]) -> Result<u8> {
    let mut command = Command::new(&words[0]);
    cluster.aim(command.args(&words[1..]));
    let offspring = Offspring::of(&mut command);
    let mut child = match command.kill_on_drop(true).spawn() {
        Ok(child) => child,
        Err(error) => {
            let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            ui::print_error(&eyre!("cannot run {}: {error}", words[0].display()));
            return Ok(code);
        }
    };
    let status = tokio::select! {
        status = child.wait() => status,
        signal = session.interrupts.received() => {
            let ended = end(&mut child, signal).await;
            offspring.kill();
            ended
        }
    };
    Ok(os::exit_code(status.wrap_err("cannot wait for the command")?))
}

/// Leaves time to delete the cluster before a CI runner loses patience.
async fn end(child: &mut Child, signal: Signal) -> std::io::Result<ExitStatus> {
    os::pass_on(signal, child)?;
    if tokio::time::timeout(deadline::secs(4), child.wait()).await.is_err() {
        child.start_kill()?;
    }
    child.wait().await
}

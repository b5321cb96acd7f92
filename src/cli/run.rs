//! `run`.

use std::path::PathBuf;

use super::args::{self, ClusterFlags};
use super::ports;
use super::session::Session;
use super::test_command::{TestCommand, exit_with};
use crate::base::error::Result;
use crate::ops::create::OnFailure;
use crate::ops::engines::for_engine;
use crate::ops::throwaway::{Throwaway, fresh_name};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's config, or - for stdin [default: the directory's kindrs.yaml, or one node]
    #[arg(short = 'f', long, value_name = "FILE", value_parser = args::maybe_empty_path())]
    config: Option<PathBuf>,
    /// The cluster's name [default: a new one, whatever the config says]
    #[arg(short, long)]
    name: Option<String>,
    #[command(flatten)]
    flags: ClusterFlags,
    #[command(flatten)]
    start: args::Start,
    /// Keep the cluster after a failure
    #[arg(long)]
    retain: bool,
    #[command(flatten)]
    command: TestCommand,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let name = args.name.filter(|name| !name.is_empty()).unwrap_or_else(fresh_name);
    let loaded = session.load_config(&args.config, &args.flags.overrides(Some(name)))?;
    let engine = session.engine().await?;
    let events = &session.events;
    let name = loaded.spec.name.to_string();
    let executor = session.executor();
    events.notice(format!("Creating cluster {name:?} ..."));
    let recipe = args.start.recipe(for_engine(loaded, &engine).await?);
    let on_failure = OnFailure { retain: args.retain, logs: args.command.logs() };
    let throwaway = Throwaway::create(&engine, &executor, name, recipe, on_failure).await?;
    let name = &throwaway.cluster.name;

    let code = match ports::show_ingress(session, &engine, name).await {
        Ok(()) => args.command.run(session, &engine, &throwaway.cluster).await,
        Err(error) => Err(error),
    };
    if args.retain && !matches!(code, Ok(0)) {
        events.notice(format!(
            "Kept cluster {name:?}. To get in, and then to remove it:\n\n  \
             kindrs export kubeconfig --name {name}\n  kindrs delete cluster --name {name}\n"
        ));
        return exit_with(code, throwaway.retain().await);
    }
    events.notice(format!("Deleting cluster {name:?} ..."));
    exit_with(code, throwaway.delete(&engine).await)
}

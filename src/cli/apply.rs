//! `apply`.

use std::path::PathBuf;

use super::args::{ClusterFlags, DeleteVolumes, Drain, Grace, Kubeconfig, Name};
use super::output::print;
use super::ports;
use super::session::{Session, Subject};
use crate::base::error::Result;
use crate::config::Overrides;
use crate::ops::Request;
use crate::ops::apply::{self, Options};
use crate::ops::engines::for_engine;

#[derive(clap::Args)]
#[command(mut_arg("name", |arg| arg.help("The cluster's name [default: $KIND_CLUSTER_NAME, the config's name, or kind]")))]
pub struct Args {
    #[command(flatten)]
    name: Name,
    /// The cluster's config, or - for stdin
    #[arg(short = 'f', long, value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    flags: ClusterFlags,
    /// Print the plan and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Leave all nodes but the workers as they are
    #[arg(long)]
    workers_only: bool,
    /// Remove the nodes that the config lacks, and the objects and releases that its setup has dropped
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    volumes: DeleteVolumes,
    #[command(flatten)]
    drain: Drain,
    #[command(flatten)]
    grace: Grace,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let overrides = Overrides { may_use_stored: true, ..args.flags.overrides(args.name.given()) };
    let loaded = session.load_config(Some(&args.config), &overrides)?;
    let engine = session.engine().await?;
    let loaded = for_engine(loaded, &engine).await?;
    let subject = Subject::new(engine, session.executor(), loaded.spec.name.to_string());
    let request = Request {
        drain_limit: args.drain.drain_timeout,
        grace_limit: args.grace.timeout,
        ..subject.request(args.kubeconfig.path())
    };
    let options = Options {
        dry_run: args.dry_run,
        workers_only: args.workers_only,
        prune: args.prune,
        volumes: args.volumes.get(),
    };
    let differs =
        apply::apply(&request, loaded, options, |entry| print(format_args!("{entry}\n"))).await?;
    let name = &subject.name;
    if !differs {
        session.events.notice(format!("Nothing to do: cluster {name:?} matches the config."));
    } else if !args.dry_run {
        session.events.notice(format!("Cluster {name:?} now matches the config."));
        ports::show_ingress(session, &subject.engine, name).await?;
    }
    Ok(())
}

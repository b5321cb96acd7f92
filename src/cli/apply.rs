//! `apply`.

use std::path::PathBuf;

use super::args::{ClusterFlags, DeleteVolumes, Drain, Grace, Kubeconfig, Name};
use super::output::print;
use super::ports;
use super::session::{Session, Subject};
use super::sleep::TimerFlags;
use crate::base::error::{Hint, Result, eyre};
use crate::config::{Overrides, Timers};
use crate::ops::Request;
use crate::ops::apply::{self, Options};
use crate::ops::engines::for_engine;
use crate::ops::sleep::{self, Retiming};
use crate::state::Cluster;

#[derive(clap::Args)]
#[command(mut_arg("name", |arg| arg.help("The cluster's name [default: $KIND_CLUSTER_NAME, the config's name, or kind]")))]
pub struct Args {
    #[command(flatten)]
    name: Name,
    /// The cluster's config, or - for stdin; the three timers alone need none [default: the directory's kindrs.yaml]
    #[arg(short = 'f', long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: ClusterFlags,
    #[command(flatten)]
    timers: TimerFlags,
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
    if session.config_path_for(&args.name, &args.config)?.is_none() {
        let timers = args.timers.over(Timers::default());
        let no_flags =
            Overrides { name: args.name.given(), may_use_stored: true, ..Default::default() };
        if overrides != no_flags || !timers.says_anything() {
            return Err(eyre!("`apply` needs a config")
                .hint("name one with --config; `kindrs get config` prints a cluster's"));
        }
        let subject = session.subject(&args.name, &[]).await?;
        let name = &subject.name;
        Cluster::open(&subject.engine, name).await?.ensure_ours()?;
        if !retime(&subject.request(args.kubeconfig.path()), &timers, true, args.dry_run).await? {
            session.events.notice(format!("Nothing to do: cluster {name:?} has those timers."));
        }
        return Ok(());
    }
    let loaded = session.load_config(&args.config, &overrides)?;
    let engine = session.engine().await?;
    let loaded = for_engine(loaded, &engine).await?;
    let timers = args.timers.over(loaded.timers.clone());
    sleep::check(&engine, &loaded.spec, &timers).await?;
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
    let differs = apply::apply(&request, loaded, options, show).await?;
    let differs = retime(&request, &timers, false, args.dry_run).await? || differs;
    let name = &subject.name;
    if !differs {
        session.events.notice(format!("Nothing to do: cluster {name:?} matches the config."));
    } else if !args.dry_run {
        session.events.notice(format!("Cluster {name:?} now matches the config."));
        ports::show_ingress(session, &subject.engine, name).await?;
    }
    Ok(())
}

fn show(entry: &str) -> Result<()> {
    print(format_args!("{entry}\n"))
}

/// Returns whether any timer differs.
async fn retime(
    request: &Request<'_>,
    wishes: &Timers,
    is_partial: bool,
    dry_run: bool,
) -> Result<bool> {
    let retiming = Retiming::plan(request, wishes, is_partial).await?;
    let entries = retiming.entries();
    entries.iter().try_for_each(|entry| show(entry))?;
    if !dry_run {
        Box::pin(retiming.carry_out(request)).await?;
    }
    Ok(!entries.is_empty())
}

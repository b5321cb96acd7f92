//! `reset` and `create baseline`.

use std::io::IsTerminal;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::args::{self, Name};
use super::confirm::agrees;
use super::output::print;
use super::session::Session;
use crate::base::error::{Hint, Result, eyre};
use crate::engine::Engine;
use crate::ops::{Request, baseline, pool, reset, throwaway};
use crate::pipeline::Executor;
use crate::render::lines;
use crate::state::Cluster;

/// How many differences a question shows.
const SHOWN: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: Name,
    /// List the differences from the baseline, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also restart the baseline's workloads, for those that keep state in memory
    #[arg(long)]
    restart: bool,
    /// Do not ask; clusters of `run`, of a pool or of a library never do
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for the baseline's workloads [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = args::duration)]
    wait: Option<Duration>,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let engine = &session.engine().await?;
    let name = &session.name(&args.name)?;
    let unchanged = format!("Nothing to do: cluster {name:?} is as at its baseline.");
    if args.dry_run || !(args.yes || is_owned(engine, name).await?) {
        if !args.dry_run && !std::io::stdin().is_terminal() {
            Cluster::open(engine, name).await?;
            return Err(eyre!(
                "a reset destroys all that was made in cluster {name:?} since its baseline"
            )
            .hint("pass --yes to go on, or --dry-run to see what that is"));
        }
        // An interrupt drops this part, which has nothing to undo.
        let executor = Executor::new(session.events.clone(), CancellationToken::new());
        let mut differences =
            reset::differences(&Request::new(engine, &executor, name, None), args.restart).await?;
        if differences.is_empty() {
            session.events.notice(unchanged);
            return Ok(());
        }
        if args.dry_run {
            return print(lines(differences));
        }
        if differences.len() > SHOWN {
            let more = differences.split_off(SHOWN).len();
            differences.push(format!("and {more} more, which --dry-run lists"));
        }
        eprint!("{}", lines(differences));
        if !agrees("Reset the cluster?").await? {
            return Err(eyre!("nothing was changed").hint("answer y, or pass --yes"));
        }
    }
    let executor = session.executor();
    let wait = args.wait.filter(|wait| !wait.is_zero());
    let changed = reset::reset(
        &Request { wait, ..Request::new(engine, &executor, name, None) },
        args.restart,
    )
    .await?;
    session.events.notice(if changed { format!("Reset cluster {name:?}.") } else { unchanged });
    Ok(())
}

async fn is_owned(engine: &Engine, name: &str) -> Result<bool> {
    let (is_throwaway, is_pooled) =
        tokio::try_join!(throwaway::is_one(engine, name), pool::has_member(engine, name))?;
    Ok(is_throwaway || is_pooled)
}

pub async fn create_baseline(session: &Session, name: &Name) -> Result<()> {
    let subject = session.subject(name, &[]).await?;
    if pool::has_member(&subject.engine, &subject.name).await? {
        return Err(eyre!(
            "cluster {:?} is a pool's, whose next test would get this state",
            subject.name
        )
        .hint("put what all tests need into the `setup` of the pool's config"));
    }
    baseline::create(&subject.request(None)).await?;
    session
        .events
        .notice(format!("`kindrs reset` now puts cluster {:?} back to this state.", subject.name));
    Ok(())
}

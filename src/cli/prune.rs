//! `prune`.

use std::time::Duration;

use super::args::{self, Kubeconfig};
use super::confirm::agrees;
use super::output::print;
use super::session::Session;
use crate::base::error::{Hint, Result, eyre};
use crate::ops::prune::Prune;

#[derive(clap::Args)]
pub struct Args {
    /// Also remove kindrs's working clusters that were made longer ago than this, such as 24h
    #[arg(long, value_name = "DURATION", value_parser = args::duration)]
    older_than: Option<Duration>,
    /// List what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let engine = session.engine().await?;
    let prune =
        Prune { engine: &engine, older_than: args.older_than, kubeconfig: args.kubeconfig.path() };
    let items = prune.survey().await?;
    if items.is_empty() {
        session.events.notice("Nothing to prune.");
        return Ok(());
    }
    items.iter().try_for_each(|item| print(format_args!("{item}\n")))?;
    if args.dry_run {
        return Ok(());
    }
    if !args.yes && !agrees("Remove these?").await? {
        return Err(eyre!("nothing was removed").hint("answer y, or pass --yes"));
    }
    prune.clear(&items, &session.events).await?;
    session.events.notice("Removed.");
    Ok(())
}

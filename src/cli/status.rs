//! `status`.

use std::time::Duration;

use super::args::{Name, Output, duration};
use super::output::{print, print_json};
use super::session::Session;
use crate::base::error::{Result, ensure};
use crate::ops::status::{await_healthy, status};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: Name,
    /// First wait until it is healthy, for at most this long [default: no wait; 5m without a value]
    #[arg(long, value_name = "DURATION", value_parser = duration, num_args = 0..=1, default_missing_value = "5m")]
    wait: Option<Duration>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let engine = session.engine().await?;
    let name = session.likely_name(&engine, &args.name).await?;
    if let Some(limit) = args.wait {
        await_healthy(&engine, &name, limit).await?;
    }
    let status = status(&engine, &name).await?;
    if args.output.is_json() {
        print_json(&status)?
    } else {
        print(&status)?
    }
    ensure!(
        status.healthy,
        "cluster {:?} is unhealthy:\n- {}",
        status.name,
        status.problems.join("\n- ")
    );
    Ok(())
}

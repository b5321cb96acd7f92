//! `status`.

use super::args::{Name, Output};
use super::output::{print, print_json};
use super::session::Session;
use crate::base::error::{Result, ensure};
use crate::ops::status::status;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: Name,
    #[command(flatten)]
    output: Output,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let engine = session.engine().await?;
    let status = status(&engine, &session.likely_name(&engine, &args.name).await?).await?;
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

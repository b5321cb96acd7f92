//! `exec`.

use std::io::IsTerminal;

use super::args::Name;
use super::completion;
use super::session::Session;
use super::test_command::Exit;
use crate::base::error::Result;
use crate::ops::exec;

#[derive(clap::Args)]
pub struct Args {
    /// As `get nodes` prints it, or without the cluster's name [default: the first control plane]
    #[arg(add = completion::nodes())]
    node: Option<String>,
    #[command(flatten)]
    name: Name,
    /// The program and its arguments [default: bash]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub async fn run(session: &Session, Args { node, name, command }: Args) -> Result<()> {
    let engine = session.engine().await?;
    let cluster = session.likely_owner(&engine, &name, node.as_slice()).await?;
    // A terminal would mangle bytes that go to a file or a pipe.
    let terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    match exec::exec(&engine, &cluster, node.as_deref(), &command, terminal).await? {
        0 => Ok(()),
        code => Err(Exit(code).into()),
    }
}

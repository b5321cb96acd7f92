//! Running a user's command in a node, on this process's own input and output.

use std::io::ErrorKind;
use std::time::Duration;

use futures::StreamExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::base::error::{Hint, Result, WrapErr, eyre};
use crate::base::os::RawTerminal;
use crate::engine::{Engine, Exec, Frame, State};
use crate::state::{Cluster, Member};

/// The exit code that a shell reports for a program ended by SIGPIPE.
const CLOSED_PIPE: u8 = 141;
const RESIZE_PAUSE: Duration = Duration::from_millis(200);

/// Runs a command in a node, and returns its exit code. No `command` means a shell.
pub async fn exec(
    engine: &Engine,
    cluster: &str,
    node: Option<&str>,
    command: &[String],
    terminal: bool,
) -> Result<u8> {
    let cluster = Cluster::open_awake(engine, cluster).await?;
    let member = running_member(&cluster, node)?;
    let engine = member.node.engine();
    let shell = [if member.is_node() { "bash" } else { "sh" }.to_owned()];
    let container = member.node.id();
    let command = if command.is_empty() { &shell } else { command };
    let Exec { id, mut input, mut output } = match terminal {
        true => engine.exec_on_terminal(container, command).await?,
        false => engine.exec(container, command, true).await?,
    };
    let raw =
        terminal.then(RawTerminal::enter).transpose().wrap_err("cannot set up the terminal")?;

    let feed = async {
        // The process may end, or close its input, before ours ends.
        tokio::io::copy(&mut tokio::io::stdin(), &mut input).await.ok();
        input.shutdown().await.ok();
    };
    let resize = async {
        let mut told = None;
        while let Some(size) = raw.as_ref().and_then(RawTerminal::size) {
            if told != Some(size) && engine.resize_terminal(&id, size).await.is_ok() {
                told = Some(size);
            }
            tokio::time::sleep(RESIZE_PAUSE).await;
        }
    };
    let show = async {
        let mut stdout = tokio::io::stdout();
        let mut stderr = tokio::io::stderr();
        while let Some(frame) = output.next().await {
            match frame? {
                Frame::Stderr(bytes) if !terminal => write(&mut stderr, &bytes).await?,
                Frame::Stdout(bytes) | Frame::Stderr(bytes) => write(&mut stdout, &bytes).await?,
            }
        }
        Ok(())
    };
    // Only the end of the output ends the command.
    let shown: std::io::Result<()> = tokio::select! {
        shown = show => shown,
        (_, _, never) = futures::future::join3(feed, resize, std::future::pending()) => never,
    };
    match shown {
        Ok(()) => Ok(engine.exit_code(&id).await?.try_into().unwrap_or(1)),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(CLOSED_PIPE),
        Err(error) => Err(error).wrap_err_with(|| format!("lost the output of {}", member.name())),
    }
}

fn running_member<'a>(cluster: &'a Cluster, node: Option<&str>) -> Result<&'a Member> {
    let member = match node {
        None => cluster.control_plane()?,
        Some(node) => {
            let node = cluster.full_name(node);
            let known = cluster.named(std::slice::from_ref(&node));
            known.hint("a command goes after `--`, as in `kindrs exec -- crictl ps`")?;
            cluster.get(&node)?
        }
    };
    let node = member.name();
    let name = &cluster.name;
    match member.container.state {
        State::Running => Ok(member),
        State::Paused => Err(eyre!("{node} is frozen")
            .hint(format!("`kindrs fault heal --name {name}` lets it run on"))),
        _ => Err(eyre!("{node} is not running")
            .hint(format!("`kindrs start cluster --name {name}` starts it"))),
    }
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> std::io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

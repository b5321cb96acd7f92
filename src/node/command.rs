//! Running a program in a node.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::Node;
use super::runner::Finished;
use crate::base::deadline;
use crate::base::error::{Hint, Report, Result, WrapErr, eyre, hints, message};
use crate::engine::{ByteStream, Exec, Frame, State, last_lines};

/// How much of a streamed output is kept for an error message.
const TAIL_BYTES: usize = 16 << 10;

#[must_use = "a command does nothing until it is run"]
pub struct Command {
    node: Node,
    args: Vec<String>,
    /// What errors call it, if not by its arguments.
    shown: Option<String>,
    stdin: Option<ByteStream>,
    limit: Duration,
    /// Whether stdout is data, which no error quotes.
    is_streamed: bool,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub code: i64,
    pub stdout: String,
    pub stderr: String,
}

impl Node {
    /// Prepares to run a program with its arguments. No shell reads them.
    pub fn command(&self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Command {
        let limit = deadline::secs(120);
        Command {
            node: self.clone(),
            args: Vec::new(),
            shown: None,
            stdin: None,
            limit,
            is_streamed: false,
        }
        .args(args)
    }

    /// Returns once the container is found paused, in which a program would never end.
    pub async fn until_frozen(&self) -> Report {
        loop {
            // Few programs run this long, so they pay nothing for the check.
            tokio::time::sleep(deadline::secs(10)).await;
            if self.is_frozen().await {
                return self.frozen();
            }
        }
    }

    async fn is_frozen(&self) -> bool {
        self.engine.inspect(&self.id).await.is_ok_and(|now| now.state == State::Paused)
    }

    pub fn frozen(&self) -> Report {
        let name = &self.name;
        eyre!("{name} is frozen").hint(format!("run `kindrs start node {name}`"))
    }
}

impl Command {
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets the command that errors show, for a script that only wraps it.
    pub fn shown_as(mut self, args: &[&str]) -> Self {
        self.shown = Some(display(args));
        self
    }

    pub fn stdin_stream(
        mut self,
        input: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Self {
        self.stdin = Some(input.boxed());
        self
    }

    /// Sets how long to wait. The engine cannot end the program, so it may run on after that.
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Returns stdout, and fails unless the exit code is 0.
    pub async fn run(self) -> Result<String> {
        self.collect(|code| code == 0).await.map(|output| output.stdout)
    }

    /// Accepts any exit code.
    pub async fn output(self) -> Result<Output> {
        self.collect(|_| true).await
    }

    /// Writes stdout to `sink` as it comes, and fails unless the exit code is 0.
    pub async fn stream_to(mut self, sink: &mut (impl AsyncWrite + Unpin + Send)) -> Result<()> {
        // A runner would hold all output in memory.
        self.node.runners = None;
        self.is_streamed = true;
        self.execute(sink, &mut tokio::io::sink(), |code| code == 0).await.map(drop)
    }

    async fn collect(self, accept: fn(i64) -> bool) -> Result<Output> {
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let code = self.execute(&mut stdout, &mut stderr, accept).await?;
        let [stdout, stderr] = [stdout, stderr].map(|b| String::from_utf8_lossy(&b).into_owned());
        Ok(Output { code, stdout, stderr })
    }

    async fn execute(
        self,
        stdout: &mut (dyn AsyncWrite + Unpin + Send),
        stderr: &mut (dyn AsyncWrite + Unpin + Send),
        accept: fn(i64) -> bool,
    ) -> Result<i64> {
        let Self { node, args, shown, stdin, limit, is_streamed } = self;
        let mut sinks = Sinks { stdout, stderr, tail: Vec::new(), is_streamed };
        let ended = async {
            let Some(runners) = node.runners.as_ref().filter(|_| stdin.is_none()) else {
                return own_exec(&node, &args, stdin, &mut sinks).await;
            };
            let Finished { code, stdout, stderr } =
                runners.run(&node.engine, &node.id, &args).await?;
            sinks.take(Frame::Stdout(stdout.into())).await?;
            sinks.take(Frame::Stderr(stderr.into())).await?;
            Ok(code)
        };
        let outcome = deadline::within(limit, "it to end", async {
            tokio::select! {
                ended = ended => match ended {
                    Err(_) if node.is_frozen().await => Err(node.frozen()),
                    other => other,
                },
                frozen = node.until_frozen() => Err(frozen),
            }
        });
        let cause = match outcome.await {
            Ok(code) if accept(code) => return Ok(code),
            Ok(code) => eyre!("exit code {code}"),
            Err(error) => error,
        };
        Err(failure(&node, &shown.unwrap_or_else(|| display(&args)), cause, &sinks.tail))
    }
}

/// The destinations of a command's output.
struct Sinks<'a> {
    stdout: &'a mut (dyn AsyncWrite + Unpin + Send),
    stderr: &'a mut (dyn AsyncWrite + Unpin + Send),
    /// The end of both, for an error message.
    tail: Vec<u8>,
    is_streamed: bool,
}

impl Sinks<'_> {
    async fn take(&mut self, frame: Frame) -> io::Result<()> {
        let (bytes, sink) = match frame {
            Frame::Stdout(bytes) if self.is_streamed => return self.stdout.write_all(&bytes).await,
            Frame::Stdout(bytes) => (bytes, &mut self.stdout),
            Frame::Stderr(bytes) => (bytes, &mut self.stderr),
        };
        sink.write_all(&bytes).await?;
        self.tail.extend_from_slice(&bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        Ok(())
    }
}

async fn own_exec(
    node: &Node,
    args: &[String],
    stdin: Option<ByteStream>,
    sinks: &mut Sinks<'_>,
) -> Result<i64> {
    let Exec { id, mut input, mut output } =
        node.engine.exec(&node.id, args, stdin.is_some()).await?;
    let drain = async {
        while let Some(frame) = output.try_next().await? {
            sinks.take(frame).await?;
        }
        sinks.stdout.flush().await
    };
    let drained = tokio::select! {
        drained = drain => drained,
        Err(error) = feed(stdin, &mut input) => return Err(error),
    };
    drop((input, output));
    // A program that fails before it has read its input resets the connection.
    match drained {
        Err(error) if error.kind() != io::ErrorKind::ConnectionReset => Err(error.into()),
        _ => node.engine.exit_code(&id).await,
    }
}

/// Fails only if the source does. When the program stops reading, its exit code says why.
async fn feed(source: Option<ByteStream>, input: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
    let Some(mut source) = source else { return Ok(()) };
    while let Some(chunk) = source.try_next().await.wrap_err("cannot read its input")? {
        if input.write_all(&chunk).await.is_err() {
            return Ok(());
        }
    }
    input.shutdown().await.or(Ok(()))
}

fn failure(node: &Node, shown: &str, cause: Report, tail: &[u8]) -> Report {
    let mut text = format!("`{shown}` failed on {}: {}", node.name, message(&cause));
    for line in last_lines(&String::from_utf8_lossy(tail)).lines() {
        text.push_str("\n  ");
        text.push_str(line);
    }
    hints(&cause).into_iter().fold(eyre!(text), Hint::hint)
}

/// Returns the command as one would type it, with scripts of several lines left out.
fn display(args: &[impl AsRef<str>]) -> String {
    let bare = |c: char| c.is_alphanumeric() || "-_./=:,@+%".contains(c);
    let words = args.iter().map(AsRef::as_ref).map(|arg| match arg {
        _ if arg.contains('\n') => "'...'".to_owned(),
        _ if !arg.is_empty() && arg.chars().all(bare) => arg.to_owned(),
        _ => format!("'{}'", arg.replace('\'', r"'\''")),
    });
    words.collect::<Vec<_>>().join(" ")
}

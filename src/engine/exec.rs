//! Processes started in a running container.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::errors::Error as ApiError;
use bollard::exec::{ResizeExecOptions, StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

use super::Engine;
use super::request::{call, url_safe};
use crate::base::deadline;
use crate::base::error::{Result, bail};

/// A running process. Dropping this closes its input but does not end it.
pub struct Exec {
    pub id: String,
    /// Call `shutdown` to end the input. Read the output meanwhile, or both sides block.
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: BoxStream<'static, io::Result<Frame>>,
}

/// A piece of output, cut anywhere.
#[derive(Clone, Debug)]
pub enum Frame {
    Stdout(Bytes),
    Stderr(Bytes),
}

impl Engine {
    /// Starts a process in a container. Without `stdin`, the process reads an empty input.
    pub async fn exec(&self, id: &str, args: &[String], stdin: bool) -> Result<Exec> {
        self.attach(id, args, ExecConfig { attach_stdin: Some(stdin), ..Default::default() }).await
    }

    /// Starts a process on a terminal, which gives it one stream for output and errors.
    pub async fn exec_on_terminal(&self, id: &str, args: &[String]) -> Result<Exec> {
        let attach_stdin = Some(true);
        let tty = Some(true);
        self.attach(id, args, ExecConfig { attach_stdin, tty, ..Default::default() }).await
    }

    pub async fn resize_terminal(&self, exec: &str, (columns, rows): (u16, u16)) -> Result<()> {
        let size = ResizeExecOptions { width: columns, height: rows };
        call("resize a terminal", self.docker.resize_exec(exec, size)).await
    }

    async fn attach(&self, id: &str, args: &[String], config: ExecConfig) -> Result<Exec> {
        let config = ExecConfig {
            cmd: Some(args.to_vec()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..config
        };
        let id = call("start a process", self.docker.create_exec(url_safe(id)?, config)).await?.id;
        self.shared.execs.lock().await.insert(id.clone());
        let options = StartExecOptions { output_capacity: Some(64 << 10), ..Default::default() };
        let started = call("start a process", self.docker.start_exec(&id, Some(options))).await?;
        let StartExecResults::Attached { output, input } = started else {
            bail!("the engine did not attach to the process");
        };
        let output = output.map(|frame| match frame.map_err(io_error)? {
            LogOutput::StdOut { message } => Ok(Frame::Stdout(message)),
            other => Ok(Frame::Stderr(other.into_bytes())),
        });
        Ok(Exec { id, input, output: output.boxed() })
    }

    /// Returns the exit code of a process whose output has ended.
    pub async fn exit_code(&self, exec: &str) -> Result<i64> {
        deadline::within(deadline::secs(30), "an exit code after the output ended", async {
            // The first answer nearly always has it.
            let mut pause = Duration::from_millis(2);
            loop {
                let state = call("read an exit code", self.docker.inspect_exec(exec)).await?;
                if let Some(code) = state.exit_code.filter(|_| state.running != Some(true)) {
                    return Ok(code);
                }
                tokio::time::sleep(pause).await;
                pause = Duration::from_millis(250).min(pause * 2);
            }
        })
        .await
    }
}

fn io_error(error: ApiError) -> io::Error {
    match error {
        ApiError::IOError { err } => err,
        other => io::Error::other(other),
    }
}

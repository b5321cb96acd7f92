//! An engine behind ssh. All requests share one login, where bollard would log in for each.

use std::fs::File;
use std::io;
use std::pin::Pin;
use std::process::Stdio;
use std::sync::Arc;
use std::task::{Context, Poll};

use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tempfile::TempDir;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::last_lines;
use super::request::NO_TIMEOUT;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, ensure, eyre};

pub(super) struct Ssh {
    /// The arguments that say where to log in.
    destination: Vec<String>,
    /// The engine's socket on the other machine, if the address has a path.
    socket: Option<String>,
    /// Holds the control socket and ssh's messages.
    dir: TempDir,
}

impl Ssh {
    pub fn new(uri: &Uri) -> Result<Self> {
        let authority = uri.authority().ok_or_else(|| eyre!("it names no host"))?;
        let mut destination = Vec::new();
        if let Some((user, _)) = authority.as_str().rsplit_once('@') {
            destination.extend(["-l".to_owned(), user.to_owned()]);
        }
        if let Some(port) = authority.port() {
            destination.extend(["-p".to_owned(), port.to_string()]);
        }
        destination.extend(["--".to_owned(), authority.host().trim_matches(['[', ']']).to_owned()]);
        let socket = Some(uri.path().to_owned()).filter(|path| path.len() > 1);
        // The path goes through the remote shell.
        let harmless = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
        ensure!(uri.path().chars().all(harmless), "its socket path has unusual characters");
        // A socket's path holds about 100 bytes, and TMPDIR can be longer than that.
        let builder = tempfile::Builder::new().prefix("kindrs-ssh-").clone();
        let dir = builder.tempdir_in("/tmp").or_else(|_| builder.tempdir())?;
        Ok(Self { destination, socket, dir })
    }

    /// Returns the machine's real name, where the address is an alias from ssh's config.
    pub async fn host_name(&self) -> Result<String> {
        let mut command = Command::new("ssh");
        command.arg("-G").args(&self.destination).kill_on_drop(true);
        let run = async { command.output().await.wrap_err("cannot run ssh") };
        let output = deadline::within(deadline::secs(30), "ssh to read its config", run).await?;
        let settings = String::from_utf8_lossy(&output.stdout);
        let name = settings.lines().find_map(|line| line.strip_prefix("hostname "));
        let name =
            name.ok_or_else(|| eyre!("{}", String::from_utf8_lossy(&output.stderr).trim()))?;
        Ok(name.to_owned())
    }

    pub fn docker(self: Arc<Self>) -> Result<Docker> {
        let connector = tower::service_fn(move |_: Uri| std::future::ready(self.dial()));
        // sshd allows ten sessions per login by default; beyond that ssh logs in again.
        let client =
            Client::builder(TokioExecutor::new()).pool_max_idle_per_host(6).build(connector);
        let send = move |request: BollardRequest| {
            let response = client.request(request);
            async move { Ok(response.await?) }
        };
        let address = Some("http://docker");
        Ok(Docker::connect_with_custom_transport(send, address, NO_TIMEOUT, API_DEFAULT_VERSION)?)
    }

    /// Returns the last thing that ssh or the remote `docker` wrote to stderr.
    pub fn last_stderr(&self) -> Option<String> {
        let text = std::fs::read_to_string(self.dir.path().join("stderr")).ok()?;
        Some(last_lines(&text)).filter(|text| !text.is_empty())
    }

    fn dial(&self) -> io::Result<Pipe> {
        let stderr =
            File::options().create(true).append(true).open(self.dir.path().join("stderr"))?;
        let mut ssh = Command::new("ssh");
        // Windows's ssh cannot share a login.
        if cfg!(unix) {
            ssh.args(["-o", "ControlMaster=auto", "-o", "ControlPersist=10", "-S"]);
            ssh.arg(self.dir.path().join("control"));
        }
        let mut child = ssh
            .args(["-T", "-o", "ConnectTimeout=30"])
            .args(&self.destination)
            .arg("docker")
            .args(self.socket.iter().map(|path| format!("--host=unix://{path}")))
            .args(["system", "dial-stdio"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .kill_on_drop(true)
            .spawn()?;
        let stdout = TokioIo::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        Ok(Pipe { stdin: child.stdin.take().map(TokioIo::new), stdout, _child: child })
    }
}

/// One connection to the engine: the two ends of an ssh process.
struct Pipe {
    stdin: Option<TokioIo<ChildStdin>>,
    stdout: TokioIo<ChildStdout>,
    _child: Child,
}

impl Read for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stdout).poll_read(cx, buf)
    }
}

impl Write for Pipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(self.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?).poll_write(cx, buf)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Only closing a pipe tells the reader that the input has ended.
    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stdin = None;
        Poll::Ready(Ok(()))
    }
}

impl Connection for Pipe {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

//! A process that stays in a node and runs one command after another.
//!
//! An exec costs the engine and runc far more than most commands cost the node.

use std::sync::{Arc, Mutex};

use futures::TryStreamExt;
use futures::future::OptionFuture;
use tokio::io::AsyncWriteExt;

use crate::base::error::{Result, ensure, eyre};
use crate::base::script::script;
use crate::engine::{Engine, Exec, Frame};

const CODE_DIGITS: usize = 3;

/// A node's idle runners. Dropping the last clone ends them.
#[derive(Clone, Default)]
pub(super) struct Runners {
    idle: Arc<Mutex<Vec<Runner>>>,
    /// If this is set, commands take turns, so that one runner serves all.
    turn: Option<Arc<tokio::sync::Mutex<()>>>,
}

struct Runner {
    exec: Exec,
    mark: String,
}

pub(super) struct Finished {
    pub code: i64,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Runners {
    pub fn single() -> Self {
        Self { turn: Some(Arc::default()), ..Self::default() }
    }

    pub fn is_single(&self) -> bool {
        self.turn.is_some()
    }

    /// Runs a command. A runner whose command fails to end, or is no longer awaited, is not used
    /// again.
    pub async fn run(&self, engine: &Engine, container: &str, args: &[String]) -> Result<Finished> {
        let _turn = OptionFuture::from(self.turn.as_ref().map(|turn| turn.lock())).await;
        let mut runner = self.send(engine, container, args).await?;
        let finished = runner.finish().await?;
        if let Ok(mut idle) = self.idle.lock() {
            idle.push(runner);
        }
        Ok(finished)
    }

    /// Has a runner become this command, which gets its input and output.
    pub async fn exec(&self, engine: &Engine, container: &str, args: &[String]) -> Result<Exec> {
        Ok(self.send(engine, container, &[&["exec".to_owned()], args].concat()).await?.exec)
    }

    async fn send(&self, engine: &Engine, container: &str, args: &[String]) -> Result<Runner> {
        let request = request(args)?;
        let idle = self.idle.lock().ok().and_then(|mut idle| idle.pop());
        let mut runner = match idle {
            Some(runner) => runner,
            None => Runner::start(engine, container).await?,
        };
        runner.exec.input.write_all(request.as_bytes()).await?;
        runner.exec.input.flush().await?;
        Ok(runner)
    }
}

impl std::fmt::Debug for Runners {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Runners")
    }
}

impl Runner {
    async fn start(engine: &Engine, container: &str) -> Result<Self> {
        let mark = format!("{:032x}", rand::random::<u128>());
        let args: Vec<_> =
            script!("run-commands").into_iter().chain([&*mark]).map(String::from).collect();
        Ok(Self { exec: engine.exec(container, &args, true).await?, mark })
    }

    async fn finish(&mut self) -> Result<Finished> {
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        while let Some(frame) = self.exec.output.try_next().await? {
            match frame {
                Frame::Stdout(bytes) => stdout.extend_from_slice(&bytes),
                Frame::Stderr(bytes) => stderr.extend_from_slice(&bytes),
            }
            if let Some(finished) = finished(&self.mark, &stdout, &stderr) {
                return Ok(finished);
            }
        }
        let said = String::from_utf8_lossy(&[stdout, stderr].concat()).trim().to_owned();
        Err(eyre!("it was cut off{}{said}", if said.is_empty() { "" } else { ": " }))
    }
}

fn request(args: &[String]) -> Result<String> {
    ensure!(!args.iter().any(|arg| arg.contains('\0')), "an argument holds a zero byte");
    Ok(format!("{}\0{}\0", args.len(), args.join("\0")))
}

/// Returns the command's result once both outputs have ended.
fn finished(mark: &str, stdout: &[u8], stderr: &[u8]) -> Option<Finished> {
    let stderr = stderr.strip_suffix(mark.as_bytes())?;
    let (stdout, code) = stdout.split_last_chunk::<CODE_DIGITS>()?;
    let stdout = stdout.strip_suffix(mark.as_bytes())?;
    let code = str::from_utf8(code).ok()?.parse().ok()?;
    Some(Finished { code, stdout: stdout.into(), stderr: stderr.into() })
}

#[cfg(test)]
mod tests {
    use super::finished;

    #[test]
    fn a_command_has_ended_only_once_both_outputs_have() {
        let stdout = b"out123MARK075";
        let stderr = b"errMARK";
        for cut in 0..stdout.len() {
            assert!(finished("MARK", &stdout[..cut], stderr).is_none(), "{cut}");
        }
        for cut in 0..stderr.len() {
            assert!(finished("MARK", stdout, &stderr[..cut]).is_none(), "{cut}");
        }
        let whole = finished("MARK", stdout, stderr).unwrap();
        assert_eq!((whole.code, &*whole.stdout, &*whole.stderr), (75, &b"out123"[..], &b"err"[..]));
    }
}

//! A script that holds something in a node for as long as its input is open, so that it lets go however
//! kindrs ends.

use std::time::Duration;

use futures::TryStreamExt;
use tokio::io::AsyncWriteExt;

use super::Node;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, bail};
use crate::engine::{Exec, Frame};

pub struct Dialogue {
    exec: Exec,
    node: String,
    limit: Duration,
}

impl Node {
    /// Starts a script, and returns once it has printed a line. `limit` bounds each wait for a line.
    pub async fn converse(
        &self,
        args: impl IntoIterator<Item = impl AsRef<str>>,
        limit: Duration,
    ) -> Result<Dialogue> {
        let args: Vec<_> = args.into_iter().map(|word| word.as_ref().to_owned()).collect();
        let exec = self.engine.exec(&self.id, &args, true).await?;
        let mut dialogue = Dialogue { exec, node: self.name.clone(), limit };
        dialogue.await_line().await.map(|()| dialogue)
    }
}

impl Dialogue {
    /// Sends a line, and waits for the one with which the script says that it has done that.
    pub async fn order(&mut self, line: &str) -> Result<()> {
        self.exec.input.write_all(format!("{line}\n").as_bytes()).await?;
        self.exec.input.flush().await?;
        self.await_line().await.wrap_err_with(|| format!("cannot {line}"))
    }

    /// Gives the order to all at once, and goes on past failures.
    #[cfg(target_os = "linux")]
    pub async fn order_all(all: impl IntoIterator<Item = &mut Self>, line: &str) -> Result<()> {
        let orders = all.into_iter().map(|one| one.order(line));
        crate::base::error::all_ok(futures::future::join_all(orders).await)
    }

    async fn await_line(&mut self) -> Result<()> {
        let mut complaint = Vec::new();
        let line = async {
            while let Some(frame) = self.exec.output.try_next().await? {
                match frame {
                    Frame::Stdout(bytes) if bytes.contains(&b'\n') => return Ok(()),
                    Frame::Stdout(bytes) | Frame::Stderr(bytes) => complaint.extend(bytes),
                }
            }
            bail!(
                "a script has ended on {}: {}",
                self.node,
                String::from_utf8_lossy(&complaint).trim()
            )
        };
        deadline::within(self.limit, &format!("a script on {}", self.node), line).await
    }
}

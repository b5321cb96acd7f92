//! TCP connections made from inside a node, which work wherever the engine is.

use std::future::ready;

use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Join};
use tokio_util::io::StreamReader;

use super::Node;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, bail};
use crate::base::script::script;
use crate::engine::{Exec, Frame};

const CONNECTED: &[u8] = b"\x01";

/// Shutting down the writing side closes the whole connection, as bash cannot close half of one.
pub type Tunnel = Join<Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>>;

impl Node {
    /// Returns once the node has connected to `host`, a name or an address without brackets.
    pub async fn dial(&self, host: &str, port: u16) -> Result<Tunnel> {
        let tunnel =
            deadline::within(deadline::secs(20), "an answer", self.relay(host, port)).await;
        tunnel.wrap_err_with(|| format!("cannot connect from {} to {host} port {port}", self.name))
    }

    async fn relay(&self, host: &str, port: u16) -> Result<Tunnel> {
        let port = port.to_string();
        let args: Vec<_> =
            script!("relay").into_iter().chain([host, &port]).map(String::from).collect();
        let Exec { mut input, mut output, .. } = match self.single_runner() {
            Some(runner) => runner.exec(&self.engine, &self.id, &args).await?,
            None => self.engine.exec(&self.id, &args, true).await?,
        };
        let mut complaint = Vec::new();
        loop {
            match output.try_next().await? {
                Some(Frame::Stdout(bytes)) if bytes == CONNECTED => break,
                Some(Frame::Stdout(bytes) | Frame::Stderr(bytes)) => complaint.extend(bytes),
                None => {
                    let complaint = String::from_utf8_lossy(&complaint);
                    let reason = complaint.lines().next().and_then(|line| line.rsplit(": ").next());
                    bail!("{}", reason.unwrap_or("the relay ended").to_lowercase());
                }
            }
        }
        input.write_all(b"\n").await?;
        input.flush().await?;
        let received = output.try_filter_map(|frame| match frame {
            Frame::Stdout(bytes) => ready(Ok(Some(bytes))),
            Frame::Stderr(_) => ready(Ok(None)),
        });
        Ok(tokio::io::join(Box::new(StreamReader::new(received.fuse())), Box::new(input)))
    }
}

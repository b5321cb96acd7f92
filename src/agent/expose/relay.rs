//! Carrying connections to the host, each as an HTTP/2 `CONNECT` over standard input and output.

use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tokio::net::unix::pipe;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::agent::backoff::Backoff;
use crate::agent::mirror::Mirror;
use crate::agent::program;
use crate::base::deadline;
use crate::base::error::{Result, ensure};
use crate::ops::expose::stream::{self, FRAME, WINDOW, WINDOWS};

pub type Nodes = Mirror<(String, Vec<IpAddr>)>;

#[derive(Clone)]
pub struct Host(http2::SendRequest<Full<Bytes>>);

impl Host {
    /// Also returns what ends when the host has gone.
    pub async fn connect() -> Result<(Self, JoinHandle<hyper::Result<()>>)> {
        let input = pipe::Receiver::from_owned_fd_unchecked(without_blocking(std::io::stdin())?)?;
        let output = pipe::Sender::from_owned_fd_unchecked(without_blocking(std::io::stdout())?)?;
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOWS)
            .max_frame_size(FRAME)
            // A remote engine is not told when the host drops off the network.
            .timer(TokioTimer::new())
            .keep_alive_interval(deadline::secs(20))
            .keep_alive_timeout(deadline::secs(60))
            .handshake(TokioIo::new(tokio::io::join(input, output)))
            .await?;
        Ok((Self(sender), tokio::spawn(connection)))
    }

    /// Says that the Service leads here. The host answers when it is done.
    pub async fn until_done(&self, webhooks: &[String]) -> Result<()> {
        let ready = Request::post("http://host/").body(serde_json::to_vec(webhooks)?.into())?;
        self.0.clone().send_request(ready).await.ok();
        Ok(())
    }

    /// Other containers share the nodes' network, and are turned away.
    pub async fn serve(self, listener: TcpListener, neighbours: Vec<IpNet>, mut nodes: Nodes) {
        let mut backoff = Backoff::default();
        loop {
            match listener.accept().await {
                Ok((caller, peer)) => {
                    let is_neighbour = neighbours.iter().any(|net| net.contains(&peer.ip()));
                    if !is_neighbour || is_node(&mut nodes, peer.ip()).await {
                        tokio::spawn(self.clone().relay(caller));
                    }
                }
                Err(error) => backoff.fail(error.into()).await,
            }
        }
    }

    async fn relay(mut self, caller: TcpStream) -> Result<()> {
        let response =
            self.0.send_request(Request::connect("host:1").body(Full::default())?).await?;
        ensure!(response.status().is_success(), "nothing listens on the host");
        stream::splice(caller, hyper::upgrade::on(response)).await
    }
}

fn without_blocking(file: impl AsFd) -> std::io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&file, true)?;
    file.as_fd().try_clone_to_owned()
}

/// Returns the subnets of the nodes' network.
pub async fn neighbours() -> Result<Vec<IpNet>> {
    Ok(program::own_addresses().await?.iter().map(IpNet::trunc).collect())
}

pub fn addresses(node: Node) -> Option<(String, Vec<IpAddr>)> {
    let own = node.status.iter().flat_map(|status| &status.addresses).flatten();
    let own = own.filter(|address| address.type_ == "InternalIP");
    Some((node.name_any(), own.filter_map(|it| it.address.parse().ok()).collect()))
}

pub async fn is_node(nodes: &mut Nodes, address: IpAddr) -> bool {
    nodes.current().await.iter().any(|(_, own)| own.contains(&address))
}

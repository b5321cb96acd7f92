//! The host's end of the stream through the engine, on which the agent opens a `CONNECT` for each connection.

use std::convert::Infallible;
use std::future::ready;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Once};

use bytes::Bytes;
use futures::TryStreamExt;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

use crate::base::error::{Result, bail};
use crate::engine::{Engine, Exec, Frame};
use crate::pipeline::Events;

/// The bytes in flight for one connection. All together get so much that a stalled one holds up no other.
pub const WINDOW: u32 = 4 << 20;
pub const WINDOWS: u32 = 1 << 30;
pub const FRAME: u32 = 256 << 10;

pub async fn splice(mut socket: TcpStream, stream: OnUpgrade) -> Result<()> {
    socket.set_nodelay(true)?;
    let stream = &mut TokioIo::new(stream.await?);
    let size = FRAME as usize / 2;
    tokio::io::copy_bidirectional_with_sizes(&mut socket, stream, size, size).await?;
    Ok(())
}

#[derive(Clone)]
pub(super) struct Listener {
    pub to: u16,
    pub events: Events,
    pub warned: Arc<Once>,
    /// Gets the names of the webhooks' objects, once the Service leads here.
    pub ready: mpsc::UnboundedSender<Vec<String>>,
    pub done: CancellationToken,
}

impl Listener {
    /// Returns when the agent has ended, with its complaint if it has failed.
    pub async fn serve(
        self,
        engine: Engine,
        Exec { id, mut input, mut output }: Exec,
    ) -> Result<()> {
        let mut complaints = Vec::new();
        let mut received = (&mut output).try_filter_map(|frame| match frame {
            Frame::Stdout(bytes) => ready(Ok(Some(bytes))),
            Frame::Stderr(bytes) => {
                complaints.extend(bytes);
                ready(Ok(None))
            }
        });
        let stream = tokio::io::join(StreamReader::new(&mut received), &mut input);
        let connection = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOWS)
            .max_frame_size(FRAME)
            .max_concurrent_streams(None)
            .serve_connection(
                TokioIo::new(stream),
                service_fn(|request| self.clone().answer(request)),
            );
        // The exit code tells more than how the stream broke.
        connection.await.ok();
        input.shutdown().await.ok();
        while let Ok(Some(_)) = received.try_next().await {}
        let complaints = String::from_utf8_lossy(&complaints);
        match (engine.exit_code(&id).await, complaints.rsplit_once("ERROR: ")) {
            (Ok(0), _) => Ok(()),
            (_, Some((_, cause))) => bail!("{}", cause.trim()),
            (_, None) => bail!("the node has stopped, or the engine is out of reach"),
        }
    }

    async fn answer(
        self,
        request: Request<Incoming>,
    ) -> Result<Response<Empty<Bytes>>, Infallible> {
        let mut response = Response::default();
        if request.method() != Method::CONNECT {
            let body = request.collect().await.unwrap_or_default().to_bytes();
            self.ready.send(serde_json::from_slice(&body).unwrap_or_default()).ok();
            self.done.cancelled().await;
            return Ok(response);
        }
        let to = self.to;
        let loopback: [SocketAddr; 2] =
            [(Ipv4Addr::LOCALHOST, to).into(), (Ipv6Addr::LOCALHOST, to).into()];
        match TcpStream::connect(&loopback[..]).await {
            Ok(program) => drop(tokio::spawn(splice(program, hyper::upgrade::on(request)))),
            Err(_) => {
                *response.status_mut() = StatusCode::BAD_GATEWAY;
                self.warned.call_once(|| {
                    self.events.warn(format!(
                        "the Service was called, and nothing listens on localhost:{to}"
                    ))
                });
            }
        }
        Ok(response)
    }
}

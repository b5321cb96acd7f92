//! HTTP over a tunnel into a node.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::Body;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::base::error::{Result, WrapErr, message};
use crate::base::{deadline, protobuf};
use crate::node::Node;
use crate::pki::Credential;
use crate::pki::tls::{self, SERVER_NAME};

/// An admission webhook may take 30 seconds.
pub(super) const REQUEST_SECS: u64 = 35;

/// One HTTP/2 connection carries all requests and watches, so a client costs a single exec.
struct Link {
    node: Node,
    port: u16,
    tls: TlsConnector,
    sender: Mutex<Option<http2::SendRequest<Body>>>,
}

fn connector(ca: &str, login: &Credential) -> Result<TlsConnector> {
    let mut config = tls::client(ca, Some(login))?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(TlsConnector::from(Arc::new(config)))
}

pub(super) fn client(node: &Node, port: u16, ca: &str, login: &Credential) -> Result<kube::Client> {
    let tls = connector(ca, login)?;
    let link = Arc::new(Link { node: node.clone(), port, tls, sender: Mutex::default() });
    let service = tower::service_fn(move |request| {
        let link = Arc::clone(&link);
        async move { link.send(request).await.map_err(|error| tower::BoxError::from(message(&error))) }
    });
    Ok(kube::Client::new(service, "default"))
}

impl Link {
    async fn send(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<BoxBody<Bytes, hyper::Error>>> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = Uri::builder().scheme("https").authority(SERVER_NAME).path_and_query(path);
        *request.uri_mut() = uri.build()?;
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let exchange = async {
            let (head, body) = self.sender().await?.send_request(request).await?.into_parts();
            // A watch may stay silent, so its caller sets the bound.
            if is_watch {
                return Ok(Response::from_parts(head, body.boxed()));
            }
            let whole = Full::new(body.collect().await?.to_bytes());
            Ok(Response::from_parts(head, whole.map_err(|never| match never {}).boxed()))
        };
        let server = format!("the API server of {}", self.node.name());
        deadline::within(deadline::secs(REQUEST_SECS), &server, exchange).await
    }

    async fn sender(&self) -> Result<http2::SendRequest<Body>> {
        let mut current = self.sender.lock().await;
        if let Some(sender) = current.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let tunnel = self.node.dial("127.0.0.1", self.port).await?;
        let stream = self.tls.connect(ServerName::try_from(SERVER_NAME)?, tunnel).await;
        let stream = TokioIo::new(stream.wrap_err("no TLS session with the API server")?);
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        Ok(current.insert(sender).clone())
    }
}

/// An unencrypted connection from inside a node, for one request after another.
pub struct Plain {
    host: String,
    sender: http1::SendRequest<Full<Bytes>>,
}

impl Plain {
    pub async fn connect(node: &Node, host: &str, port: u16) -> Result<Self> {
        let tunnel = TokioIo::new(node.dial(host, port).await?);
        let (sender, connection) = http1::handshake(tunnel).await?;
        tokio::spawn(connection);
        Ok(Self { host: host.to_owned(), sender })
    }

    pub async fn get(&mut self, path: &str) -> Result<(StatusCode, String)> {
        let request = Request::get(path).header("host", &self.host).body(Full::default())?;
        self.sender.ready().await?;
        text(self.sender.send_request(request).await?).await
    }
}

/// A client of servers on a node's loopback address that ask for a certificate.
pub struct Tls(TlsConnector);

/// A connection that carries any number of requests at once.
pub struct Session(http2::SendRequest<Full<Bytes>>);

impl Tls {
    pub fn new(ca: &str, login: &Credential) -> Result<Self> {
        connector(ca, login).map(Self)
    }

    pub async fn connect(&self, node: &Node, (host, port): &(String, u16)) -> Result<Session> {
        let tunnel = node.dial(host, *port).await?;
        let stream =
            TokioIo::new(self.0.connect(ServerName::try_from("localhost")?, tunnel).await?);
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        Ok(Session(sender))
    }
}

impl Session {
    /// Begins a gRPC call. Its body has the answers, and its headers or trailers the status.
    pub async fn call(
        &self,
        method: &str,
        message: &[u8],
    ) -> Result<Response<hyper::body::Incoming>> {
        let request = protobuf::grpc_request(&format!("/{method}"));
        Ok(self.0.clone().send_request(request.body(protobuf::frame(message).into())?).await?)
    }

    pub async fn post(&self, path: &str, body: String) -> Result<(StatusCode, String)> {
        let request = Request::post(format!("https://localhost{path}")).body(body.into())?;
        text(self.0.clone().send_request(request).await?).await
    }
}

async fn text(response: Response<hyper::body::Incoming>) -> Result<(StatusCode, String)> {
    let (head, body) = response.into_parts();
    Ok((head.status, String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned()))
}

//! The kubelet's image service. A pull of a loaded image ends here, and all else goes on to containerd.
//!
//! A mirror in `hosts.toml` could do that too, but containerd would report its "not found" in the place of a
//! registry's own error. The field numbers are those of k8s.io/cri-api and of containerd's `images.proto`.

use std::os::fd::AsFd;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{client, server};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{UnixListener, UnixStream};

use crate::base::error::{Result, bail, message};
use crate::base::protobuf::{self, encode};
use crate::image::load::inventory::LOADED;
use crate::image::load::normalize;

const CONTAINERD: &str = "/run/containerd/containerd.sock";
const PULL: &str = "/runtime.v1.ImageService/PullImage";
const STATUS: &str = "/runtime.v1.ImageService/ImageStatus";
const RECORD: &str = "/containerd.services.images.v1.Images/Get";
const GRPC_STATUS: &str = "grpc-status";

#[derive(Clone)]
struct Containerd(client::conn::http2::SendRequest<Full<Bytes>>);

/// Standard input is the listening socket.
pub async fn run() -> Result<()> {
    let socket = std::io::stdin().as_fd().try_clone_to_owned()?;
    let socket = std::os::unix::net::UnixListener::from(socket);
    socket.set_nonblocking(true)?;
    let listener = UnixListener::from_std(socket)?;
    loop {
        let (kubelet, _) = listener.accept().await?;
        tokio::spawn(async {
            serve(kubelet).await.unwrap_or_else(|error| eprintln!("{}", message(&error)));
        });
    }
}

/// Each connection ends with the other, so the kubelet connects anew when containerd restarts.
async fn serve(kubelet: UnixStream) -> Result<()> {
    let socket = TokioIo::new(UnixStream::connect(CONTAINERD).await?);
    let (sender, onward) = client::conn::http2::handshake(TokioExecutor::new(), socket).await?;
    let service = service_fn(move |request| Containerd(sender.clone()).answer(request));
    let inward = server::conn::http2::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(kubelet), service);
    tokio::select! {
        ended = inward => Ok(ended?),
        ended = onward => Ok(ended?),
    }
}

impl Containerd {
    async fn answer(
        mut self,
        request: Request<Incoming>,
    ) -> Result<Response<BoxBody<Bytes, hyper::Error>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        if head.uri.path() == PULL
            && let Some((pull, _)) = protobuf::unframe(&body)
            && let Some(id) = self.loaded(protobuf::first(pull, &[1])).await?
        {
            let mut trailers = HeaderMap::new();
            trailers.insert(GRPC_STATUS, HeaderValue::from_static("0"));
            let body = Full::from(protobuf::frame(&encode(1, &id))).map_err(|never| match never {});
            let body = body.with_trailers(std::future::ready(Some(Ok(trailers))));
            return Ok(Response::builder()
                .header("content-type", "application/grpc")
                .body(body.boxed())?);
        }
        Ok(self.0.send_request(Request::from_parts(head, body.into())).await?.map(BodyExt::boxed))
    }

    /// Returns the ID of the image that an `ImageSpec` names, if the user has loaded it.
    async fn loaded(&mut self, spec: &[u8]) -> Result<Option<Vec<u8>>> {
        let name = normalize(protobuf::text(spec, &[1]));
        let record = self.call(RECORD, &encode(1, name.as_bytes())).await?;
        if !protobuf::find(&record, &[1, 2, 1]).contains(&LOADED.as_bytes()) {
            return Ok(None);
        }
        let status = self.call(STATUS, &encode(1, spec)).await?;
        match protobuf::first(&status, &[1, 1]) {
            [] => bail!("{name} is loaded, and the runtime does not have it yet"),
            id => Ok(Some(id.into())),
        }
    }

    /// The answer is empty if there is no such thing.
    async fn call(&mut self, method: &str, question: &[u8]) -> Result<Vec<u8>> {
        let request = protobuf::grpc_request(method).header("containerd-namespace", "k8s.io");
        let response = self.0.send_request(request.body(protobuf::frame(question).into())?).await?;
        let (head, body) = response.into_parts();
        let body = body.collect().await?;
        let status = body.trailers().unwrap_or(&head.headers).get(GRPC_STATUS).cloned();
        match (status.as_ref().map(HeaderValue::as_bytes), protobuf::unframe(&body.to_bytes())) {
            (Some(b"0"), Some((answer, _))) => Ok(answer.into()),
            (Some(b"5"), _) => Ok(Vec::new()),
            _ => bail!("{method} has failed with the status {status:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_socket_has_a_path_that_an_old_kubelet_may_send_as_the_authority() {
        let unit = include_str!("../../templates/node/kindrs-images.socket");
        let path = unit.lines().find_map(|line| line.strip_prefix("ListenStream=")).unwrap();
        path.replace('/', "%2F").parse::<http::uri::Authority>().unwrap();
        let script = include_str!("../../templates/node/lifecycle.d/images.sh");
        assert!(script.contains(&format!("--image-service-endpoint=unix://{path} ")));
    }
}

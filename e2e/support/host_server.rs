//! A server on the host, for pods and API servers to call.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig, ServerConnection, StreamOwned};

/// Answers each request with `text`, or echoes its body. Returns the port.
pub fn serve_text(address: &str, text: &'static str) -> u16 {
    listen(address, move |stream| {
        answer(stream, |body| if body.is_empty() { text.into() } else { body })
    })
}

/// An admission webhook on loopback that refuses everything with `text`. It reads `certs` at each connection.
pub fn serve_webhook(certs: PathBuf, text: &'static str) -> u16 {
    listen("127.0.0.1", move |stream| {
        let connection = ServerConnection::new(tls(&certs)).unwrap();
        answer(StreamOwned::new(connection, stream), |body| {
            let mut review: Value = serde_json::from_slice(&body).unwrap();
            let uid = review["request"]["uid"].take();
            review["response"] = json!({"uid": uid, "allowed": false, "status": {"message": text}});
            review.to_string().into()
        })
    })
}

#[allow(deprecated, reason = "ring is the only provider built in")]
fn tls(certs: &Path) -> Arc<ServerConfig> {
    let cert = CertificateDer::from_pem_file(certs.join("tls.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(certs.join("tls.key")).unwrap();
    let builder =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    builder.with_single_cert(vec![cert], key).unwrap().into()
}

fn listen(
    address: &str,
    serve: impl Fn(std::net::TcpStream) -> std::io::Result<()> + Clone + Send + 'static,
) -> u16 {
    let listener = TcpListener::bind((address, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    port
}

fn answer(stream: impl Read + Write, reply: impl Fn(Vec<u8>) -> Vec<u8>) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let lines = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let length = lines.filter_map(|line| {
        line.to_lowercase().strip_prefix("content-length: ")?.parse::<usize>().ok()
    });
    let mut body = vec![0; length.sum()];
    stream.read_exact(&mut body)?;
    let body = reply(body);
    let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json";
    let stream = stream.get_mut();
    write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n", body.len())?;
    stream.write_all(&body)?;
    stream.flush()
}

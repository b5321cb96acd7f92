//! Answering the TLS handshake for an API server that has yet to start, as Kubernetes' clients give up on one
//! after ten seconds. They wait far longer for an answer to their request.

use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::base::deadline;
use crate::base::error::{Result, eyre};
use crate::pki::{self, Credential, tls};
use crate::provision::credentials::read_pair;
use crate::provision::kubeadm_node::KubeadmNode;

/// It offers no HTTP/2, so both sides of a connection speak the same protocol.
pub struct Handshakes {
    ca: Credential,
    acceptor: TlsAcceptor,
}

impl Handshakes {
    pub async fn read(KubeadmNode { node, effective, .. }: &KubeadmNode) -> Result<Self> {
        let read = async |name: &str| {
            let file = |kind| format!("{}/{name}.{kind}", effective.certificates_dir);
            let pair = read_pair(node, &file("crt"), &file("key")).await?;
            pair.ok_or_else(|| eyre!("{} has no {}", node.name(), file("crt")))
        };
        let (ca, own) = tokio::try_join!(read("ca"), read("apiserver"))?;
        let roots = Arc::new(tls::roots(&ca.cert)?);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, tls::provider());
        let config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier.allow_unauthenticated().build()?)
            .with_single_cert(tls::chain(&own.cert)?, tls::key(&own)?)?;
        Ok(Self { ca, acceptor: TlsAcceptor::from(Arc::new(config)) })
    }

    pub async fn accept(&self, client: TcpStream) -> Result<server::TlsStream<TcpStream>> {
        let accept = async { Ok(self.acceptor.accept(client).await?) };
        deadline::within(deadline::secs(10), "a client's handshake", accept).await
    }

    /// Connects to the API server as who the client has proved to be, and never as anyone else.
    pub async fn connect(
        &self,
        client: &server::TlsStream<TcpStream>,
        server: TcpStream,
    ) -> Result<client::TlsStream<TcpStream>> {
        let shown = client.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let login = shown.map(|shown| pki::with_new_key(&self.ca, shown)).transpose()?;
        let config = tls::client(&self.ca.cert, login.as_ref())?;
        let name = ServerName::try_from(tls::SERVER_NAME)?;
        Ok(TlsConnector::from(Arc::new(config)).connect(name, server).await?)
    }
}

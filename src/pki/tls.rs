//! Certificates and keys as rustls takes them.

use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::Credential;
use crate::base::error::Result;

/// A name in every API server's certificate.
pub const SERVER_NAME: &str = "kubernetes";

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, which no local cluster needs")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

pub fn chain(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?)
}

pub fn key(credential: &Credential) -> Result<PrivateKeyDer<'static>> {
    Ok(PrivateKeyDer::from_pem_slice(credential.key.as_bytes())?)
}

pub fn roots(ca: &str) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    chain(ca)?.into_iter().try_for_each(|cert| roots.add(cert))?;
    Ok(roots)
}

pub fn client(ca: &str, login: Option<&Credential>) -> Result<ClientConfig> {
    let config = ClientConfig::builder_with_provider(provider());
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots(ca)?);
    Ok(match login {
        Some(login) => config.with_client_auth_cert(chain(&login.cert)?, key(login)?)?,
        None => config.with_no_client_auth(),
    })
}

//! The keys and certificates that are made on the host. kubeadm makes the rest inside nodes.

mod authority;
mod der;
mod keys;
mod localhost;
mod reissue;
mod serving;
pub mod tls;

use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha256};
use x509_parser::certificate::X509Certificate;
use x509_parser::pem::Pem;

pub use authority::{Authority, self_signed};
pub use keys::{RsaKey, bootstrap_token};
#[cfg(target_os = "linux")]
pub use reissue::with_new_key;
pub use reissue::{OldAuthority, Reissuer, Roots};
pub use serving::serving_files;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use crate::base::error::{Result, WrapErr, eyre};
use crate::base::yaml;

/// A certificate and its private key, both PEM.
#[derive(Clone)]
pub struct Credential {
    pub cert: String,
    pub key: String,
}

/// How a kubeconfig carries its client credential.
pub enum Login<'a> {
    Embedded(&'a Credential),
    /// One file holds certificate and key, and its owner rotates it.
    File(&'a str),
}

/// Returns a certificate or a key as a kubeconfig has it.
pub fn encoded(pem: &str) -> String {
    BASE64_STANDARD.encode(pem)
}

/// Returns a kubeconfig laid out as kubeadm writes them.
pub fn kubeconfig(
    cluster: &str,
    endpoint: &str,
    ca: &str,
    user: &str,
    login: Login<'_>,
) -> Result<String> {
    let login = match login {
        Login::Embedded(Credential { cert, key }) => {
            json!({"client-certificate-data": encoded(cert), "client-key-data": encoded(key)})
        }
        Login::File(path) => json!({"client-certificate": path, "client-key": path}),
    };
    let context = format!("{user}@{cluster}");
    yaml::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": {
            "certificate-authority-data": encoded(ca),
            "server": format!("https://{endpoint}"),
        }}],
        "contexts": [{"name": context, "context": {"cluster": cluster, "user": user}}],
        "current-context": context,
        "users": [{"name": user, "user": login}],
    }))
}

/// Returns the CA and the client credential embedded in one of kubeadm's kubeconfigs.
pub fn embedded(kubeconfig: &str) -> Result<(String, Credential)> {
    // The parser's own error would quote the file, keys included.
    let documents = yaml::documents(kubeconfig).map_err(|_| eyre!("the kubeconfig is not YAML"))?;
    let field = |pointer: &str| -> Result<String> {
        let text = documents.first().and_then(|document| document.pointer(pointer)?.as_str());
        let text = text.ok_or_else(|| eyre!("the kubeconfig lacks {pointer}"))?;
        Ok(String::from_utf8(BASE64_STANDARD.decode(text)?)?)
    };
    let cert = field("/users/0/user/client-certificate-data")?;
    let key = field("/users/0/user/client-key-data")?;
    Ok((field("/clusters/0/cluster/certificate-authority-data")?, Credential { cert, key }))
}

/// Returns when the first certificate in `pem` expires.
pub fn expiry(pem: &[u8]) -> Result<Timestamp> {
    let second = with_certificate(pem, |cert| cert.validity().not_after.timestamp())?;
    Ok(Timestamp::from_second(second).unwrap_or(Timestamp::MAX))
}

/// Returns the hash by which `kubeadm join` recognises a CA.
pub fn public_key_hash(pem: &str) -> Result<String> {
    let digest = with_certificate(pem.as_bytes(), |cert| Sha256::digest(cert.public_key().raw))?;
    Ok(format!("sha256:{}", hex::encode(digest)))
}

fn with_certificate<T>(pem: &[u8], read: impl FnOnce(&X509Certificate<'_>) -> T) -> Result<T> {
    let block = Pem::iter_from_buffer(pem).flatten().find(|block| block.label == "CERTIFICATE");
    let block = block.ok_or_else(|| eyre!("the file holds no PEM certificate"))?;
    Ok(read(&block.parse_x509().wrap_err("the certificate is malformed")?))
}

/// Installs the process's default TLS provider, which some HTTP clients need.
pub fn install_tls_provider() {
    #[allow(deprecated, reason = "ring is the only provider built in")]
    drop(tokio_rustls::rustls::crypto::ring::default_provider().install_default());
}

//! RSA keys, which ring cannot generate, and bootstrap tokens.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use rand::Rng;
use rand::rngs::OsRng;
use rsa::RsaPrivateKey;
use rsa::pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey};
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey, EncodePublicKey, LineEnding};
use sha2::{Digest, Sha256};

use super::Credential;
use crate::base::error::{Result, WrapErr};

pub struct RsaKey(RsaPrivateKey);

impl RsaKey {
    /// Searches for primes, so it blocks for a noticeable time.
    pub fn generate() -> Result<Self> {
        Ok(Self(RsaPrivateKey::new(&mut OsRng, 2048).wrap_err("cannot generate an RSA key")?))
    }

    pub fn parse(pem: &str) -> Option<Self> {
        let key = RsaPrivateKey::from_pkcs1_pem(pem).ok();
        key.or_else(|| RsaPrivateKey::from_pkcs8_pem(pem).ok()).map(Self)
    }

    /// Returns the key in PKCS #1, the form that kubeadm writes and therefore every client reads.
    pub fn private_pem(&self) -> Result<String> {
        Ok(self.0.to_pkcs1_pem(LineEnding::LF)?.to_string())
    }

    /// Returns a credential with the public key in the place of a certificate.
    pub fn credential(&self) -> Result<Credential> {
        let cert = self.0.to_public_key().to_public_key_pem(LineEnding::LF)?;
        Ok(Credential { cert, key: self.private_pem()? })
    }

    /// Returns the ID that Kubernetes gives the key in the tokens that it signs.
    pub(super) fn id(&self) -> Result<String> {
        let public = self.0.to_public_key().to_public_key_der()?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(public.as_bytes())))
    }

    pub(super) fn key_pair(&self) -> Result<rcgen::KeyPair> {
        let pem = self.0.to_pkcs8_pem(LineEnding::LF)?;
        Ok(rcgen::KeyPair::from_pkcs8_pem_and_sign_algo(&pem, &rcgen::PKCS_RSA_SHA256)?)
    }
}

/// Returns a random token of the form `abcdef.0123456789abcdef`.
pub fn bootstrap_token() -> String {
    const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
    let part = |length| -> String {
        (0..length).map(|_| char::from(ALPHABET[OsRng.gen_range(0..ALPHABET.len())])).collect()
    };
    format!("{}.{}", part(6), part(16))
}

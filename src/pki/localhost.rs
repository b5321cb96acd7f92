//! The CA for names under `localhost`.
//!
//! It follows from the cluster's own CA, byte for byte. So nothing stores its key, all control planes
//! and a restored cluster have the same, and a clone has another.

use p256::ecdsa::signature::Signer;
use p256::ecdsa::{DerSignature, SigningKey};
use p256::pkcs8::{EncodePrivateKey, LineEnding};
use rcgen::{
    BasicConstraints, CidrSubnet, ExtendedKeyUsagePurpose, GeneralSubtree, KeyPair,
    NameConstraints, PublicKeyData, SignatureAlgorithm,
};
use ring::hmac;
use sha2::{Digest, Sha256};

use super::authority::{Authority, authority_params, parse_key};
use super::{Credential, with_certificate};
use crate::base::error::Result;

/// A key whose signatures are not random, as in RFC 6979.
struct Steady(SigningKey, KeyPair);

impl PublicKeyData for Steady {
    fn der_bytes(&self) -> &[u8] {
        self.1.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.1.algorithm()
    }
}

impl rcgen::SigningKey for Steady {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let signature: DerSignature = self.0.sign(message);
        Ok(signature.as_bytes().into())
    }
}

impl Authority {
    /// Returns the CA that can sign only servers' certificates for `localhost` and the names under it.
    pub fn for_localhost(cluster: &Credential) -> Result<Self> {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, parse_key(&cluster.key)?.serialized_der());
        let signer = SigningKey::from_slice(hmac::sign(&secret, b"kindrs localhost").as_ref())?;
        let key = signer.to_pkcs8_pem(LineEnding::LF)?.to_string();
        let signer = Steady(signer, KeyPair::from_pem(&key)?);
        // Trust stores tell CAs apart by name.
        let id = hex::encode(&Sha256::digest(signer.der_bytes())[..4]);
        let name = format!("kindrs localhost {id}");
        let mut params = authority_params(&name, BasicConstraints::Constrained(0));
        let validity = with_certificate(cluster.cert.as_bytes(), |cert| cert.validity().clone())?;
        params.not_before = validity.not_before.to_datetime();
        params.not_after = validity.not_after.to_datetime();
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let everywhere =
            [CidrSubnet::from_v4_prefix([0; 4], 0), CidrSubnet::from_v6_prefix([0; 16], 0)];
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName("localhost".into())],
            excluded_subtrees: everywhere.map(GeneralSubtree::IpAddress).into(),
        });
        Self::load(Credential { cert: params.self_signed(&signer)?.pem(), key })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_same_each_time_and_differs_between_clusters() {
        let [one, other] = [(); 2].map(|()| Authority::generate("kubernetes").unwrap().credential);
        let derived = |cluster| Authority::for_localhost(cluster).unwrap().credential;
        assert_eq!(derived(&one).cert, derived(&one).cert);
        assert_ne!(derived(&one).key, derived(&other).key);
    }
}

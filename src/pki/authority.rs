//! Certificate authorities and what they sign.

use std::net::IpAddr;

use ipnet::IpNet;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints, SanType,
};
use time::{Duration, OffsetDateTime};

use super::{Credential, RsaKey};
use crate::base::error::{Hint, Result, WrapErr};

// kubeadm's own lifetimes.
const CA_LIFETIME: Duration = Duration::days(3650);
const LEAF_LIFETIME: Duration = Duration::days(365);
/// An engine in a VM often runs behind the host's clock after the host has slept.
const CLOCK_SKEW: Duration = Duration::days(1);

pub struct Authority {
    pub credential: Credential,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self> {
        let key = new_key()?;
        let params = authority_params(name, BasicConstraints::Unconstrained);
        let cert = params.self_signed(&key)?.pem();
        let credential = Credential { cert, key: key.serialize_pem() };
        Ok(Self { credential, issuer: Issuer::new(params, key) })
    }

    pub fn load(credential: Credential) -> Result<Self> {
        let key = parse_key(&credential.key)?;
        let issuer = Issuer::from_ca_cert_pem(&credential.cert, key)
            .wrap_err("cannot read the CA's certificate")?;
        Ok(Self { credential, issuer })
    }

    /// Returns a client certificate with a new ECDSA key.
    pub fn client(&self, user: &str, group: &str) -> Result<Credential> {
        self.sign(client_params(user, group))
    }

    /// Returns a client certificate for an RSA key.
    pub fn rsa_client(&self, user: &str, group: &str, key: &RsaKey) -> Result<Credential> {
        let cert = client_params(user, group).signed_by(&key.key_pair()?, &self.issuer)?.pem();
        Ok(Credential { cert, key: key.private_pem()? })
    }

    pub fn server(&self, names: &[&str], addresses: &[IpAddr]) -> Result<Credential> {
        let mut params = params(names.first().copied().unwrap_or_default(), LEAF_LIFETIME);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        for name in names {
            params.subject_alt_names.push(SanType::DnsName((*name).try_into()?));
        }
        params.subject_alt_names.extend(addresses.iter().copied().map(SanType::IpAddress));
        self.sign(params)
    }

    /// Returns a CA with which one node signs its own serving certificate after its address has
    /// changed. It can sign for no client, no other host name and no address in `forbidden`.
    pub fn delegate(&self, names: &[&str], forbidden: &[IpNet]) -> Result<Credential> {
        let name = format!("{} serving", names.first().copied().unwrap_or_default());
        let mut params = authority_params(&name, BasicConstraints::Constrained(0));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let subnet = |net: &IpNet| CidrSubnet::from_addr_prefix(net.network(), net.prefix_len());
        let permitted = names.iter().chain(&["localhost"]).map(|name| (*name).to_owned());
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: permitted.map(GeneralSubtree::DnsName).collect(),
            excluded_subtrees: forbidden
                .iter()
                .map(subnet)
                .map(GeneralSubtree::IpAddress)
                .collect(),
        });
        self.sign(params)
    }

    fn sign(&self, mut params: CertificateParams) -> Result<Credential> {
        let key = new_key()?;
        params.use_authority_key_identifier_extension = true;
        Ok(Credential {
            cert: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

/// Returns a self-signed server certificate, which may last as long as a CA.
pub fn self_signed() -> Result<Credential> {
    let key = new_key()?;
    let mut params = params("localhost", CA_LIFETIME);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.subject_alt_names.push(SanType::DnsName("localhost".try_into()?));
    Ok(Credential { cert: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

pub(super) fn parse_key(pem: &str) -> Result<KeyPair> {
    match RsaKey::parse(pem) {
        Some(key) => key.key_pair(),
        None => KeyPair::from_pem(pem)
            .wrap_err("the CA's key is neither RSA nor PKCS #8")
            .hint("convert it with `openssl pkcs8 -topk8 -nocrypt`"),
    }
}

pub(super) fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now + lifetime;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

pub(super) fn authority_params(name: &str, constraints: BasicConstraints) -> CertificateParams {
    let mut params = params(name, CA_LIFETIME);
    params.is_ca = IsCa::Ca(constraints);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    params
}

fn client_params(user: &str, group: &str) -> CertificateParams {
    let mut params = params(user, LEAF_LIFETIME);
    params.distinguished_name.push(DnType::OrganizationName, group);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    params
}

#[cfg(test)]
#[allow(deprecated, reason = "the default provider is the only one built in")]
mod tests {
    use std::sync::Arc;

    use tokio_rustls::rustls::RootCertStore;
    use tokio_rustls::rustls::client::WebPkiServerVerifier;
    use tokio_rustls::rustls::client::danger::ServerCertVerifier;
    use tokio_rustls::rustls::pki_types::pem::PemObject;
    use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
    use tokio_rustls::rustls::server::WebPkiClientVerifier;

    use super::*;

    fn der(credential: &Credential) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(credential.cert.as_bytes()).unwrap()
    }

    fn roots(ca: &Authority) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(der(&ca.credential)).unwrap();
        Arc::new(roots)
    }

    #[test]
    fn a_delegate_signs_only_for_its_own_node() {
        let ca = Authority::generate("kubernetes").unwrap();
        let services = ["10.96.0.0/16".parse().unwrap()];
        let delegate = Authority::load(ca.delegate(&["w1"], &services).unwrap()).unwrap();
        let chain = [der(&delegate.credential)];
        let servers = WebPkiServerVerifier::builder(roots(&ca)).build().unwrap();
        let serves = |name: &str, address: &str| {
            let leaf = der(&delegate.server(&[name], &[address.parse().unwrap()]).unwrap());
            let address = address.try_into().unwrap();
            servers.verify_server_cert(&leaf, &chain, &address, &[], UnixTime::now()).is_ok()
        };
        assert!(serves("w1", "172.18.0.9"));
        assert!(!serves("kubernetes", "172.18.0.9"));
        assert!(!serves("w1", "10.96.0.1"));

        let clients = WebPkiClientVerifier::builder(roots(&ca)).build().unwrap();
        let logs_in = |issuer: &Authority| {
            let leaf = der(&issuer.client("root", "system:masters").unwrap());
            clients.verify_client_cert(&leaf, &chain, UnixTime::now()).is_ok()
        };
        assert!(logs_in(&ca));
        assert!(!logs_in(&delegate));
    }
}

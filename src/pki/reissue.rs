//! Moving certificates and tokens from one cluster's keys to another's.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use rcgen::{KeyPair, SigningKey};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use x509_parser::extensions::ParsedExtension;
use x509_parser::parse_x509_certificate;

use super::authority::parse_key;
use super::{Authority, Credential, RsaKey, der};
use crate::base::error::Result;

/// Each CA's file without its extension, and the name that kubeadm gives it.
const AUTHORITIES: [(&str, &str); 3] =
    [("ca", "kubernetes"), ("front-proxy-ca", "front-proxy-ca"), ("etcd/ca", "etcd-ca")];

/// A PEM block, a JSON web token, or the base64 of a text that begins with either.
const CREDENTIAL: &str = concat!(
    r"(?:-----BEGIN [A-Z ]+-----(?<body>[A-Za-z0-9+/=\r\n \t]+)-----END [A-Z ]+-----)",
    r"|(?<token>eyJhbGciOi[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+)",
    r"|(?:LS0tLS1CRUdJT|ZXlKaGJHY2lP)[A-Za-z0-9+/]+=*",
);
const BEGINNINGS: &str = "-----BEGIN |eyJhbGciOi|LS0tLS1CRUdJT|ZXlKaGJHY2lP";

/// The keys from which all of a cluster's trust follows, by their files in the certificates directory.
/// Files that the user mounts may be absent.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Roots(BTreeMap<String, String>);

impl FromIterator<(String, String)> for Roots {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(files: I) -> Self {
        Self(files.into_iter().collect())
    }
}

impl Roots {
    /// Returns the names of all the files.
    pub fn files() -> impl Iterator<Item = String> {
        let pairs = AUTHORITIES.map(|(name, _)| [format!("{name}.crt"), format!("{name}.key")]);
        pairs.into_iter().flatten().chain(["sa.pub", "sa.key"].map(String::from))
    }

    /// The authorities are the cluster's, the front proxy's and etcd's.
    pub fn new(authorities: [&Credential; 3], service_account: &Credential) -> Self {
        let pairs = authorities.into_iter().chain([service_account]);
        Self(Self::files().zip(pairs.flat_map(|pair| [&pair.cert, &pair.key]).cloned()).collect())
    }

    /// Searches for primes, so it blocks for a noticeable time.
    pub fn generate() -> Result<Self> {
        let [cluster, front_proxy, etcd] = AUTHORITIES.map(|(_, name)| Authority::generate(name));
        let authorities = [&cluster?.credential, &front_proxy?.credential, &etcd?.credential];
        Ok(Self::new(authorities, &RsaKey::generate()?.credential()?))
    }

    /// Returns texts that identify a copy of one of these keys, or a token that one has signed.
    pub fn traces(&self) -> Vec<String> {
        let keys = self.0.iter().filter(|(name, _)| name.ends_with(".key"));
        // The middle of a key is private, whatever its algorithm.
        let middle = |pem: &String| pem.lines().nth(pem.lines().count() / 2).map(str::to_owned);
        let lines = keys.filter_map(|(_, pem)| middle(pem));
        let signer = self.0.get("sa.key").and_then(|pem| TokenSigner::new(pem));
        // The header's end is left out, as more fields may follow.
        let header = signer.map(|signer| {
            BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"alg":"RS256","kid":"{:.32}"#, signer.id))
        });
        lines.chain(header).collect()
    }
}

struct TokenSigner {
    key: KeyPair,
    id: String,
}

impl TokenSigner {
    fn new(pem: &str) -> Option<Self> {
        let key = RsaKey::parse(pem)?;
        Some(Self { key: key.key_pair().ok()?, id: key.id().ok()? })
    }

    fn token(&self, header: &str, claims: &str) -> Option<String> {
        let signed = format!("{}.{claims}", BASE64_URL_SAFE_NO_PAD.encode(header));
        let signature = self.key.sign(signed.as_bytes()).ok()?;
        Some(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}

/// A CA that takes over from another.
struct AuthorityChange {
    old: Vec<u8>,
    new: Vec<u8>,
    key: KeyPair,
}

/// What becomes of an old CA's certificate.
#[derive(Clone, Copy, PartialEq)]
pub enum OldAuthority {
    Replaced,
    /// The old certificate stays, for a bundle that must trust servers whose certificates are out
    /// of reach.
    Kept,
}

pub struct Reissuer {
    /// The content of each old root, and the PEM block that takes its place.
    roots: Vec<(Vec<u8>, String)>,
    authorities: Vec<AuthorityChange>,
    signers: Option<(TokenSigner, TokenSigner)>,
}

/// Returns the content of the first PEM block.
fn content(pem: &str) -> Option<Vec<u8>> {
    let mut blocks = x509_parser::pem::Pem::iter_from_buffer(pem.as_bytes());
    Some(blocks.next()?.ok()?.contents)
}

impl Reissuer {
    pub fn new(old: &Roots, new: &Roots) -> Result<Self> {
        let changed =
            |name: &str| old.0.get(name).zip(new.0.get(name)).filter(|(old, new)| old != new);
        let root = |name: String| {
            let (old, new) = changed(&name)?;
            Some((content(old)?, new.trim().to_owned()))
        };
        let mut authorities = Vec::new();
        for (name, _) in AUTHORITIES {
            let certificates = changed(&format!("{name}.crt"));
            let contents = certificates.and_then(|(old, new)| content(old).zip(content(new)));
            if let Some(((old, new), key)) = contents.zip(new.0.get(&format!("{name}.key"))) {
                authorities.push(AuthorityChange { old, new, key: parse_key(key)? });
            }
        }
        let signers = changed("sa.key");
        Ok(Self {
            roots: Roots::files().filter_map(root).collect(),
            authorities,
            signers: signers
                .and_then(|(old, new)| TokenSigner::new(old).zip(TokenSigner::new(new))),
        })
    }

    /// Returns whether `apply` could find work in these bytes.
    pub fn may_change(bytes: &[u8]) -> bool {
        static ANY: LazyLock<regex::bytes::Regex> =
            LazyLock::new(|| regex::bytes::Regex::new(BEGINNINGS).expect("the pattern is valid"));
        ANY.is_match(bytes)
    }

    /// Replaces the old roots in a text with the new ones, and signs again whatever the old ones
    /// signed.
    pub fn apply(&self, text: &str, old: OldAuthority) -> String {
        static ANY: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(CREDENTIAL).expect("the pattern is valid"));
        let replace = |found: &Captures<'_>| {
            let new = match (found.name("body"), found.name("token")) {
                (Some(body), _) => self.block(&found[0], body.as_str(), old),
                (_, Some(token)) => self.token(token.as_str()),
                _ => self.encoded(&found[0], old),
            };
            new.unwrap_or_else(|| found[0].to_owned())
        };
        ANY.replace_all(text, replace).into_owned()
    }

    fn encoded(&self, encoded: &str, old: OldAuthority) -> Option<String> {
        let text = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        Some(BASE64_STANDARD.encode(self.apply(&text, old)))
    }

    fn block(&self, block: &str, body: &str, old: OldAuthority) -> Option<String> {
        let content = BASE64_STANDARD.decode(body.split_whitespace().collect::<String>()).ok()?;
        let new = match self.roots.iter().find(|(old, _)| *old == content) {
            Some((_, new)) if old == OldAuthority::Kept && block.contains("CERTIFICATE") => {
                format!("{}\n{new}", block.lines().map(str::trim).collect::<Vec<_>>().join("\n"))
            }
            Some((_, new)) => new.clone(),
            None => pem(&self.authorities.iter().find_map(|ca| ca.sign_again(&content, None))?),
        };
        // In YAML, its lines are indented.
        let indent = body.rsplit('\n').next().filter(|last| last.trim().is_empty()).unwrap_or("");
        Some(new.replace('\n', &format!("\n{indent}")))
    }

    fn token(&self, token: &str) -> Option<String> {
        let (old, new) = self.signers.as_ref()?;
        let [header, claims, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
        let header = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(header).ok()?).ok()?;
        // RS256 gives the same signature each time, so only a true token comes out the same.
        (old.token(&header, claims)? == token).then_some(())?;
        new.token(&header.replace(&old.id, &new.id), claims)
    }
}

/// Returns a credential with a new key, whose certificate says all that this one of the CA's does.
#[cfg(target_os = "linux")]
pub fn with_new_key(ca: &Credential, certificate: &[u8]) -> Result<Credential> {
    use crate::base::error::eyre;

    let own = content(&ca.cert).ok_or_else(|| eyre!("the CA has no certificate"))?;
    let same = AuthorityChange { old: own.clone(), new: own, key: parse_key(&ca.key)? };
    let key = super::authority::new_key()?;
    let public_key = rcgen::PublicKeyData::subject_public_key_info(&key);
    let twin = same.sign_again(certificate, Some(&public_key));
    let twin = twin.ok_or_else(|| eyre!("another CA has signed the certificate"))?;
    Ok(Credential { cert: pem(&twin), key: key.serialize_pem() })
}

impl AuthorityChange {
    /// Signs a certificate again with the new CA, for its own key or for this one. Returns `None` unless the
    /// old CA signed it.
    fn sign_again(&self, certificate: &[u8], public_key: Option<&[u8]>) -> Option<Vec<u8>> {
        let parse = |bytes| parse_x509_certificate(bytes).ok().map(|(_, parsed)| parsed);
        let leaf = parse(certificate)?;
        let old = parse(&self.old)?;
        let new = parse(&self.new)?;
        (leaf.issuer() == old.subject()).then_some(())?;
        leaf.verify_signature(Some(old.public_key())).ok()?;
        let algorithm = der::signature_algorithm(self.key.algorithm())?;
        let mut parts = der::parts(leaf.tbs_certificate.as_ref())?;
        // The algorithm and the issuer follow the serial number, which a version may precede.
        let at = if parts.first()?.starts_with(&[0xa0]) { 2 } else { 1 };
        parts.get_mut(at..at + 2)?.copy_from_slice(&[algorithm, new.subject().as_raw()]);
        if let Some(key) = public_key {
            // The validity and the subject lie between.
            *parts.get_mut(at + 4)? = key;
        }
        let mut signed = der::sequence(&parts);
        let [old_id, new_id] = [&old, &new].map(|ca| {
            ca.extensions().iter().find_map(|extension| match extension.parsed_extension() {
                ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0),
                _ => None,
            })
        });
        // OpenSSL looks for the issuer by this ID.
        let ids = old_id.zip(new_id).filter(|(old, new)| !old.is_empty() && old.len() == new.len());
        if let Some((old, new)) = ids
            && let Some(at) = signed.windows(old.len()).position(|window| window == old)
        {
            signed[at..at + new.len()].copy_from_slice(new);
        }
        let signature = der::bit_string(&self.key.sign(&signed).ok()?);
        Some(der::sequence(&[&signed, algorithm, &signature]))
    }
}

fn pem(certificate: &[u8]) -> String {
    let lines: Vec<_> = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----", lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn authority(roots: &Roots) -> Authority {
        let [cert, key] = ["ca.crt", "ca.key"].map(|name| roots.0[name].clone());
        Authority::load(Credential { cert, key }).unwrap()
    }

    fn token(roots: &Roots) -> String {
        let signer = TokenSigner::new(&roots.0["sa.key"]).unwrap();
        signer.token(&format!(r#"{{"alg":"RS256","kid":"{}"}}"#, signer.id), "e30").unwrap()
    }

    #[test]
    fn only_what_the_old_keys_signed_moves_to_the_new() {
        let [old, new, other] = [(); 3].map(|()| Roots::generate().unwrap());
        let reissuer = Reissuer::new(&old, &new).unwrap();
        let apply = |text: &str| reissuer.apply(text, OldAuthority::Replaced);
        let config = |roots: &Roots| {
            let ca = &roots.0["ca.crt"];
            let key = roots.0["etcd/ca.key"].replace('\n', "\n  ");
            format!("ca: {}\ntoken: {}\nkey: |\n  {key}", BASE64_STANDARD.encode(ca), token(roots))
        };
        assert_eq!(apply(&config(&old)), config(&new));
        assert_eq!(apply(&config(&other)), config(&other));
        assert!(token(&old).starts_with(old.traces().last().unwrap()));

        let server = |roots| authority(roots).server(&["webhook"], &[]).unwrap().cert;
        let moved = content(&apply(&server(&old))).unwrap();
        let ca = content(&new.0["ca.crt"]).unwrap();
        let [moved, ca] = [&moved, &ca].map(|bytes| parse_x509_certificate(bytes).unwrap().1);
        moved.verify_signature(Some(ca.public_key())).unwrap();
        let foreign = server(&other);
        assert_eq!(apply(&foreign), foreign);

        let bundle = reissuer.apply(&old.0["ca.crt"], OldAuthority::Kept);
        assert_eq!(bundle, format!("{}{}", old.0["ca.crt"], new.0["ca.crt"]));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn only_the_cas_own_certificate_gets_a_twin() {
        let [ca, namesake] = [(); 2].map(|()| Authority::generate("kubernetes").unwrap());
        let issued = |by: &Authority| content(&by.client("ada", "team").unwrap().cert).unwrap();
        let twin = with_new_key(&ca.credential, &issued(&ca)).unwrap();
        let twin_der = content(&twin.cert).unwrap();
        assert_eq!(
            parse_x509_certificate(&twin_der).unwrap().1.subject().to_string(),
            "CN=ada, O=team"
        );
        // This checks that the key is the certificate's.
        assert!(crate::pki::tls::client(&ca.credential.cert, Some(&twin)).is_ok());
        assert!(with_new_key(&ca.credential, &issued(&namesake)).is_err());
    }
}

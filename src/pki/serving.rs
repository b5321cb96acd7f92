//! A serving certificate in a directory, under the names that cert-manager and controller-runtime use.

use std::io::{Read, Seek, Write};
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use x509_parser::extensions::GeneralName;

use super::{Authority, expiry, with_certificate};
use crate::base::error::{Hint, Result, eyre};

const ISSUER: &str = "kindrs expose";

/// Returns the CA. A certificate that will still do stays, as a program may have read it already.
pub fn serving_files(dir: &Path, names: &[&str]) -> Result<String> {
    std::fs::create_dir_all(dir)?;
    let [ca_path, cert_path, key_path] =
        ["ca.crt", "tls.crt", "tls.key"].map(|name| dir.join(name));
    let refusal = || eyre!("it holds one that kindrs did not write").hint("name another directory");
    if cert_path.try_exists()? && !is_ours(&std::fs::read(&cert_path)?) {
        return Err(refusal());
    }
    // Tests that run side by side may share the directory.
    let mut file = std::fs::File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(&ca_path)?;
    file.lock()?;
    let mut ca = String::new();
    file.read_to_string(&mut ca)?;
    let has_cert = cert_path.try_exists()?;
    let has_key = key_path.try_exists()?;
    if !is_ours(ca.as_bytes()) && (!ca.is_empty() || (has_key && !has_cert)) {
        return Err(refusal());
    }
    if !ca.is_empty() && has_cert && has_key && will_do(&std::fs::read(&cert_path)?, names)? {
        return Ok(ca);
    }
    let authority = Authority::generate(ISSUER)?;
    let leaf = authority.server(names, &[])?;
    file.set_len(0)?;
    for (path, text) in [(&cert_path, &leaf.cert), (&key_path, &leaf.key)] {
        // Such a file is private from the start.
        let mut new = tempfile::NamedTempFile::new_in(dir)?;
        new.write_all(text.as_bytes())?;
        new.persist(path)?;
    }
    file.rewind()?;
    file.write_all(authority.credential.cert.as_bytes())?;
    Ok(authority.credential.cert)
}

fn is_ours(pem: &[u8]) -> bool {
    with_certificate(pem, |cert| cert.issuer().to_string().ends_with(ISSUER)).unwrap_or(false)
}

fn will_do(pem: &[u8], names: &[&str]) -> Result<bool> {
    let has_names = with_certificate(pem, |cert| {
        let own = cert.subject_alternative_name().ok().flatten();
        own.is_some_and(|own| {
            names.iter().all(|name| own.value.general_names.contains(&GeneralName::DNSName(name)))
        })
    })?;
    Ok(has_names && expiry(pem)? > Timestamp::now() + SignedDuration::from_hours(30 * 24))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_stays_while_it_has_the_names() {
        let dir = tempfile::tempdir().unwrap();
        let ca = |name| serving_files(dir.path(), &[name]).unwrap();
        let first = ca("a.svc");
        assert_eq!(ca("a.svc"), first);
        assert_ne!(ca("b.svc"), first);
    }

    #[test]
    fn the_files_of_others_are_not_overwritten() {
        let other = Authority::generate("other").unwrap().credential;
        for (name, text) in
            [("ca.crt", &other.cert), ("tls.crt", &other.cert), ("tls.key", &other.key)]
        {
            let dir = tempfile::tempdir().unwrap();
            std::fs::write(dir.path().join(name), text).unwrap();
            assert!(serving_files(dir.path(), &["a.svc"]).is_err(), "{name}");
            assert_eq!(&std::fs::read_to_string(dir.path().join(name)).unwrap(), text);
        }
    }
}

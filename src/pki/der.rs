//! As much of DER as it takes to put another signature on a certificate.

use rcgen::{PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_RSA_SHA256, SignatureAlgorithm};

/// Returns the encoded elements of a sequence.
pub(super) fn parts(sequence: &[u8]) -> Option<Vec<&[u8]>> {
    let mut rest = sequence.get(lengths(sequence)?.0..)?;
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let (header, content) = lengths(rest)?;
        let (part, after) = rest.split_at_checked(header.checked_add(content)?)?;
        parts.push(part);
        rest = after;
    }
    Some(parts)
}

/// Returns the lengths of an element's header and of its content.
fn lengths(element: &[u8]) -> Option<(usize, usize)> {
    let first = usize::from(*element.get(1)?);
    let Some(digits) = first.checked_sub(0x80) else { return Some((2, first)) };
    let length = element.get(2..2 + digits)?.iter().fold(0, |n, byte| n << 8 | usize::from(*byte));
    Some((2 + digits, length))
}

fn element(tag: u8, content: &[u8]) -> Vec<u8> {
    let digits: Vec<_> = content.len().to_be_bytes().into_iter().skip_while(|n| *n == 0).collect();
    match content.len() {
        short @ ..0x80 => [&[tag, short as u8], content].concat(),
        _ => [&[tag, 0x80 | digits.len() as u8], &digits[..], content].concat(),
    }
}

pub(super) fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    element(0x30, &parts.concat())
}

pub(super) fn bit_string(bytes: &[u8]) -> Vec<u8> {
    element(0x03, &[&[0], bytes].concat())
}

/// Returns the `AlgorithmIdentifier` of an algorithm's signatures.
pub(super) fn signature_algorithm(algorithm: &SignatureAlgorithm) -> Option<&'static [u8]> {
    let known: [(&SignatureAlgorithm, &[u8]); 3] = [
        (&PKCS_ECDSA_P256_SHA256, b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02"),
        (&PKCS_ECDSA_P384_SHA384, b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x03"),
        (&PKCS_RSA_SHA256, b"\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0b\x05\x00"),
    ];
    known.into_iter().find(|(own, _)| *own == algorithm).map(|(_, identifier)| identifier)
}

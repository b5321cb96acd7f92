//! Keeps keys, tokens and passwords out of what people paste into bug reports.

use std::borrow::Cow;
use std::io::{self, BufRead, Write};
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

/// Patterns for secrets. In each, the one group is the secret.
const PATTERNS: [&str; 7] = [
    // A bootstrap token. Events have names of the same form, but seldom such short ones.
    r"(?:^|[^\w./-])[a-z0-9]{6}\.([a-z0-9]{16})\b",
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.([\w-]{8,})",
    r#"://([^\s/:@"]+:[^\s/"]*)@"#,
    r#"(?i:passw(?:or)?d|identitytoken|\bauth|certificateKey)\\*"?\s*[:=]\s*\\*"([^"\\]+)"#,
    r"(?:client-key-data|certificateKey):\s*([\w+/=]+)",
    r"(?i:authorization)\W+(?:Basic|Bearer) ([\w+/=.-]+)",
    r"PRIVATE KEY-----((?:\\+n|[\w+/=\s])+)-----END",
];

static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("(?-u){}", PATTERNS.join("|"))).expect("the patterns are valid")
});

fn hide_bytes(text: &[u8]) -> Cow<'_, [u8]> {
    SECRET.replace_all(text, |found: &Captures| {
        let whole = found.get_match();
        let secret = found.iter().flatten().last();
        let secret = secret.unwrap_or(whole);
        [&text[whole.start()..secret.start()], b"redacted", &text[secret.end()..whole.end()]]
            .concat()
    })
}

pub fn hide(text: &str) -> String {
    String::from_utf8_lossy(&hide_bytes(text.as_bytes())).into_owned()
}

/// Copies a log line by line.
pub fn copy_hiding(mut from: impl BufRead, to: impl Write) -> io::Result<()> {
    let mut to = io::BufWriter::new(to);
    let mut line = Vec::new();
    let has = |line: &[u8], part: &[u8]| line.windows(part.len()).any(|window| window == part);
    // A key that spans lines is held back until its end, or until it is too long to be one.
    let is_open = |text: &[u8]| {
        text.len() < 16 << 10 && has(text, b"PRIVATE KEY-----") && !has(text, b"-----END")
    };
    while io::Read::take(&mut from, 1 << 20).read_until(b'\n', &mut line)? > 0 {
        if is_open(&line) {
            continue;
        }
        if line.iter().filter(|byte| **byte == b'\n').count() > 1 && has(&line, b"-----END") {
            line = b"redacted private key\n".into();
        }
        to.write_all(&hide_bytes(&line))?;
        line.clear();
    }
    to.write_all(&hide_bytes(&line))?;
    to.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_secret_is_hidden_and_its_surroundings_stay() {
        for (text, hidden) in [
            ("token: abcdef.0123456789abcdef", "token: abcdef.redacted"),
            (
                "eyJhbGciOiJSUzI1.eyJhdWQiOlsi.c2lnbmF0dXJl x",
                "eyJhbGciOiJSUzI1.eyJhdWQiOlsi.redacted x",
            ),
            ("via http://me:p@ss@proxy:1/a", "via http://redacted@proxy:1/a"),
            (r#"{\"password\":\"hunter2\",\"b\":1}"#, r#"{\"password\":\"redacted\",\"b\":1}"#),
            (r#"password = "hunter2""#, r#"password = "redacted""#),
            ("client-key-data: QUJD==\nb", "client-key-data: redacted\nb"),
            ("Authorization: Basic YTpi", "Authorization: Basic redacted"),
            (
                r"-----BEGIN PRIVATE KEY-----\nQUJD\n-----END",
                "-----BEGIN PRIVATE KEY-----redacted-----END",
            ),
        ] {
            assert_eq!(hide(text), hidden);
        }
    }

    #[test]
    fn lookalikes_stay() {
        for text in [
            "event kind-worker.17a3b4c5d6e7f809",
            "ssh://me@host:22/run/docker.sock",
            "https://host:5000/a@sha256:00",
            r#""password":"" é"#,
        ] {
            assert_eq!(hide(text), text);
        }
    }

    #[test]
    fn a_key_is_hidden_when_each_of_its_lines_has_a_prefix() {
        let log =
            "a\n1 F -----BEGIN EC PRIVATE KEY-----\n2 F QUJD\n3 F -----END EC PRIVATE KEY-----\nb";
        let mut copy = Vec::new();
        copy_hiding(log.as_bytes(), &mut copy).unwrap();
        assert_eq!(String::from_utf8(copy).unwrap(), "a\nredacted private key\nb");
    }
}

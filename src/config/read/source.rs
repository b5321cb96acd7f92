//! A config's text: reading it, decoding it and pointing at its lines.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::base::error::{Hint, Report, Result, WrapErr, ensure, eyre};
use crate::base::yaml::tree::Fault;
use crate::config::spec::format::control_character;

const MAX_BYTES: usize = 1 << 20;
const MAX_FAULTS_SHOWN: usize = 50;
const MAX_LINE_SHOWN: usize = 240;

/// The line of a fault in something that the file does not hold, such as `--name`.
pub const NO_LINE: usize = 0;

/// Returns the name to show and the content, of which no more is read than the size check needs.
pub fn read(path: &Path) -> Result<(String, Vec<u8>)> {
    let (name, input): (_, io::Result<Box<dyn Read>>) = if path == Path::new("-") {
        ("<stdin>".to_owned(), Ok(Box::new(io::stdin())))
    } else {
        (path.display().to_string(), File::open(path).map(|file| Box::new(file) as _))
    };
    let mut bytes = Vec::new();
    input
        .and_then(|input| input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .wrap_err_with(|| format!("cannot read the config {name}"))
        .hint("give --config the path of a YAML file, or `-` for standard input")?;
    Ok((name, bytes))
}

pub struct Source<'a> {
    name: &'a str,
    text: String,
}

impl<'a> Source<'a> {
    /// Accepts UTF-8 and UTF-16, with or without a byte order mark, and any line endings.
    pub fn decode(bytes: &[u8], name: &'a str) -> Result<Self> {
        ensure!(bytes.len() <= MAX_BYTES, "{name} is over the limit of {} MiB", MAX_BYTES >> 20);
        let text = match bytes {
            [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(bytes, u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(bytes, u16::from_be_bytes),
            _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
                String::from_utf8_lossy(&bytes[..error.utf8_error().valid_up_to()]).into_owned()
            }),
        };
        let text = text.map_err(|valid| {
            let line = valid.matches('\n').count() + 1;
            eyre!("{name}:{line}: the text is neither UTF-8 nor UTF-16").hint("save it as UTF-8")
        })?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let source = Self { name, text };
        // The parser would take a NUL for the end of the file.
        let faults: Vec<_> = (source.text.lines().zip(1..))
            .filter_map(|(text, line)| Some(Fault::new(line, control_character(text, &['\t'])?)))
            .collect();
        if faults.is_empty() { Ok(source) } else { Err(source.report(faults)) }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn locate(&self, fault: &Fault) -> String {
        let message = printable(&fault.message, 4 * MAX_LINE_SHOWN);
        match fault.line {
            NO_LINE => message,
            line => format!("{}:{line}: {message}", self.name),
        }
    }

    /// Returns one error that shows each fault with its line, in the file's order.
    pub fn report(&self, mut faults: Vec<Fault>) -> Report {
        // An anchor's fault is found once for each alias.
        faults.sort();
        faults.dedup();
        let mut lines = Vec::new();
        if faults.len() > 1 {
            lines.push(format!("{} faults in {}", faults.len(), self.name));
        }
        for fault in faults.iter().take(MAX_FAULTS_SHOWN) {
            lines.push(self.locate(fault));
            let text = fault.line.checked_sub(1).and_then(|index| self.text.lines().nth(index));
            if let Some(text) = text {
                lines.push(format!(
                    "{:>5} | {}",
                    fault.line,
                    printable(&masked(text), MAX_LINE_SHOWN)
                ));
                // Text pasted from a web page looks right and is not.
                if text.contains('\u{a0}') {
                    lines.push("        this line holds a no-break space; retype it".to_owned());
                }
            }
        }
        if faults.len() > MAX_FAULTS_SHOWN {
            lines.push(format!("and {} more", faults.len() - MAX_FAULTS_SHOWN));
        }
        eyre!(lines.join("\n"))
    }
}

/// Cuts a line where a secret may begin.
fn masked(line: &str) -> String {
    let lower = line.to_ascii_lowercase();
    let after =
        |word: &str| lower.find(word).and_then(|at| Some(at + lower[at..].find([':', '='])? + 1));
    let login = line.find("://").filter(|at| line[*at..].contains('@')).map(|at| at + 3);
    match ["passw", "pasw", "pwd", "base64", "content:", " config:", "{config:"]
        .into_iter()
        .filter_map(after)
        .chain(login)
        .min()
    {
        Some(at) if !line[at..].trim().is_empty() => format!("{} ...", &line[..at]),
        _ => line.to_owned(),
    }
}

/// Decodes UTF-16. The error holds the text before the fault.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks();
    let mut text = String::new();
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        let Ok(character) = decoded else { return Err(text) };
        text.push(character);
    }
    if rest.is_empty() { Ok(text) } else { Err(text) }
}

fn printable(text: &str, limit: usize) -> String {
    let safe = |c: char| if c.is_control() && c != '\t' { char::REPLACEMENT_CHARACTER } else { c };
    let mut shown: String = text.trim_end().chars().take(limit).map(safe).collect();
    if text.trim_end().chars().nth(limit).is_some() {
        shown.push_str("...");
    }
    shown
}

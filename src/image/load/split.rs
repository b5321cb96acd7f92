//! Docker's record of how a layer's tar archive is put together from its files: tar-split.

use std::io::{self, BufReader, Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;

use crate::base::error::{Result, ensure};

enum Part {
    /// Headers and padding.
    Bytes(Vec<u8>),
    File {
        name: String,
        size: u64,
    },
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: u8,
    /// The file's name, or empty if it is not UTF-8.
    #[serde(default)]
    name: String,
    #[serde(default)]
    size: u64,
    payload: Option<String>,
}

const FILE: u8 = 1;

/// Reads the gzipped record.
fn parts(record: &[u8]) -> impl Iterator<Item = Result<Part>> {
    let text = BufReader::new(flate2::bufread::GzDecoder::new(record));
    serde_json::Deserializer::from_reader(text).into_iter().map(|entry| {
        let Entry { kind, name, size, payload } = entry?;
        Ok(match kind {
            FILE => Part::File { name, size },
            _ => Part::Bytes(BASE64_STANDARD.decode(payload.unwrap_or_default())?),
        })
    })
}

/// Returns the length of the layer's archive.
pub(super) fn length(record: &[u8]) -> Result<u64> {
    let length = |part| match part {
        Part::Bytes(bytes) => bytes.len() as u64,
        Part::File { size, .. } => size,
    };
    parts(record).map(|part| part.map(length)).sum()
}

/// Returns the names of the files that have content, in the archive's order.
pub(super) fn files(record: &[u8]) -> Result<Vec<String>> {
    let name = |part| match part {
        Part::File { name, size: 1.. } => Some(name),
        _ => None,
    };
    parts(record).filter_map(|part| part.map(name).transpose()).collect()
}

/// Writes the layer's archive. `contents` has those of its `files`, one after the other.
pub(super) fn join(record: &[u8], contents: &mut impl Read, out: &mut impl Write) -> Result<()> {
    for part in parts(record) {
        match part? {
            Part::Bytes(bytes) => out.write_all(&bytes)?,
            Part::File { name, size } => {
                let copied = io::copy(&mut contents.take(size), out)?;
                ensure!(copied == size, "a layer lacks {name:?}");
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::error::message;

    fn record(file: &str) -> Vec<u8> {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        for entry in [
            json!({"type": 2, "payload": BASE64_STANDARD.encode("head ")}),
            // A file's payload is its checksum.
            json!({"type": 1, "name": file, "size": 4, "payload": "AAAAAAAAAAA="}),
            json!({"type": 1, "name": "etc/.wh.gone", "payload": null}),
            json!({"type": 2, "payload": BASE64_STANDARD.encode(" tail")}),
        ] {
            writeln!(gzip, "{entry}").unwrap();
        }
        gzip.finish().unwrap()
    }

    fn joined(record: &[u8], contents: &str) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        join(record, &mut contents.as_bytes(), &mut out).map(|()| out)
    }

    #[test]
    fn files_go_between_the_recorded_bytes() {
        let record = record("etc/note");
        assert_eq!(files(&record).unwrap(), ["etc/note"]);
        assert_eq!(joined(&record, "text of the next layer").unwrap(), b"head text tail");
        assert_eq!(length(&record).unwrap(), 14);
    }

    #[test]
    fn a_missing_file_or_a_cut_record_is_an_error() {
        assert!(message(&joined(&record("etc/other"), "te").unwrap_err()).contains("etc/other"));
        let whole = record("etc/note");
        assert!(length(&whole[..whole.len() / 2]).is_err());
    }
}

//! Fields that take text, or say where to find their bytes.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::mounts;
use super::reader::{Field, Reader, Section};
use crate::config::spec::{Content, Origin};

/// The size limit of all such fields together. Every node stores them.
pub const MAX_BYTES: usize = 8 << 20;

pub const SOURCE: Section = Section {
    place: "in place of text",
    fields: &[],
    extras: &["path", "base64", "env", "stored"],
};

/// Reads text or its source. No fault quotes the value, which may be a secret.
pub fn read(reader: &mut Reader, field: Option<Field>) -> Option<Content> {
    let field = field?;
    let content = match field.node.text() {
        Some(text) => Content { bytes: text.into(), origin: Origin::Inline },
        None => read_source(reader, field)?,
    };
    reader.content_bytes += content.bytes.len();
    if reader.content_bytes > MAX_BYTES {
        let limit = MAX_BYTES >> 20;
        reader.fault(
            field.line(),
            format!("the config's files pass the limit of {limit} MiB; use `extraMounts`"),
        );
        return None;
    }
    Some(content)
}

fn read_source(reader: &mut Reader, field: Field) -> Option<Content> {
    let fields = reader.section(field, &SOURCE)?;
    let given: Vec<_> = SOURCE.extras.iter().filter_map(|name| fields.get(name)).collect();
    let [source] = given[..] else {
        reader.fault(
            field.line(),
            format!("`{}` takes text, or one of `path`, `base64` and `env`", field.name),
        );
        return None;
    };
    let text = source.node.text().unwrap_or_default();
    let room = MAX_BYTES.saturating_sub(reader.content_bytes) as u64 + 1;
    let content = match source.name {
        "path" => mounts::absolute(text).and_then(|path| {
            let mut bytes = Vec::new();
            let read =
                std::fs::File::open(&path).and_then(|file| file.take(room).read_to_end(&mut bytes));
            read.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            Ok(Content { bytes, origin: Origin::Path(path) })
        }),
        "base64" => BASE64_STANDARD
            .decode(text.split_whitespace().collect::<String>())
            .map(|bytes| Content { bytes, origin: Origin::Inline })
            .map_err(|_| "`base64` holds something else".to_owned()),
        "env" => std::env::var_os(text)
            .map(|value| Content {
                bytes: value.into_encoded_bytes(),
                origin: Origin::Env(text.to_owned()),
            })
            .ok_or_else(|| format!("the environment variable {text:?} is not set")),
        _ if source.node.boolean() == Some(true) => {
            Ok(Content { bytes: Vec::new(), origin: Origin::Stored })
        }
        _ => Err("`stored` can only be true".to_owned()),
    };
    reader.check(source.line(), content)
}

/// Reads one or more PEM certificates.
pub fn read_pem(reader: &mut Reader, field: Option<Field>) -> Option<Content> {
    let content = read(reader, field)?;
    let field = field?;
    let blocks: Vec<_> = x509_parser::pem::Pem::iter_from_buffer(&content.bytes).collect();
    let is_certificate =
        |block: &x509_parser::pem::Pem| block.label == "CERTIFICATE" && block.parse_x509().is_ok();
    if blocks.is_empty() || !blocks.iter().all(|block| block.as_ref().is_ok_and(is_certificate)) {
        let advice = "write `{path: FILE}` to read them from a file";
        reader.fault(
            field.line(),
            format!("`{}` takes PEM certificates and nothing else; {advice}", field.name),
        );
        return None;
    }
    Some(content)
}

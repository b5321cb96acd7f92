//! Loading a config from a file or from text.

use std::collections::BTreeSet;
use std::path::Path;

use super::overrides::{Overrides, listed_nodes};
use super::reader::Reader;
use super::source::Source;
use super::{cluster, source};
use crate::base::error::{Hint, Result, eyre};
use crate::base::yaml::tree::Documents;
use crate::config::spec::format::API_VERSION;
use crate::config::spec::setup::Setup;
use crate::config::spec::{ClusterSpec, Flag, Timers};

#[derive(Debug)]
pub struct Loaded {
    pub spec: ClusterSpec,
    pub setup: Setup,
    pub timers: Timers,
    pub warnings: Vec<String>,
    /// Whether `apiServerAddress` is the user's choice and not the default.
    pub states_api_address: bool,
    /// Whether `encryptOverlay` is the user's choice and not the default.
    pub(crate) states_encryption: bool,
    pub(crate) lists_nodes: bool,
    /// The flags of earlier commands that this config or its own flags put an end to.
    pub(crate) ended: BTreeSet<Flag>,
}

/// Reads a config from a file, or from standard input for `-`. No source means one control plane.
pub fn load(source: Option<&Path>, overrides: &Overrides) -> Result<Loaded> {
    match source.filter(|path| !path.as_os_str().is_empty()) {
        Some(path) => {
            let (name, bytes) = source::read(path)?;
            // A pipe, such as a shell's `<(...)`, lies in no directory of the user's.
            let is_file = path != Path::new("-") && path.is_file() && !path.starts_with("/dev");
            let directory = path.parent().filter(|_| is_file).unwrap_or(Path::new(""));
            let mut loaded = parse_in(directory, &bytes, &name, overrides)?;
            loaded.setup.file = is_file.then(|| path.to_owned());
            Ok(loaded)
        }
        None => parse(header().as_bytes(), "the flags", overrides),
    }
}

/// Checks a config and fills in its defaults. The error lists every fault found.
pub fn parse(bytes: &[u8], file_name: &str, overrides: &Overrides) -> Result<Loaded> {
    parse_in(Path::new(""), bytes, file_name, overrides)
}

pub fn parse_in(
    directory: &Path,
    bytes: &[u8],
    file_name: &str,
    overrides: &Overrides,
) -> Result<Loaded> {
    // Without a working directory, only a setup that needs one fails.
    let directory = Path::new(".").join(directory);
    let directory = std::path::absolute(&directory).unwrap_or(directory);
    let source = Source::decode(bytes, file_name)?;
    let mut documents = Documents::new(source.text());
    let Some(root) = documents.read().map_err(|fault| source.report(vec![fault]))? else {
        return Err(eyre!("{file_name} is empty").hint(format!(
            "start it with the lines `kind: Cluster` and `apiVersion: {API_VERSION}`"
        )));
    };
    let mut reader = Reader::new(cluster::SECTIONS);
    reader.faults.append(&mut documents.duplicates);
    let later = documents.read().map(|next| next.map(|root| root.line));
    if let Some(line) = later.unwrap_or_else(|fault| Some(fault.line)) {
        reader.warn(line, "only the first YAML document is used; this one is ignored");
    }
    match cluster::read(&mut reader, &root, overrides, &directory) {
        Some((spec, setup, timers)) if reader.faults.is_empty() => {
            reader.warnings.sort();
            reader.warnings.dedup();
            let warnings = reader.warnings.iter().map(|fault| source.locate(fault)).collect();
            let address = root.get("networking").and_then(|fields| fields.get("apiServerAddress"));
            let address = address.filter(|node| !node.is_null());
            let states_api_address =
                address.and_then(|node| node.text()).is_some_and(|text| !text.is_empty());
            let encryption = root.get("networking").and_then(|fields| fields.get("encryptOverlay"));
            let states_encryption = encryption.is_some_and(|node| !node.is_null());
            Ok(Loaded {
                spec,
                setup,
                timers,
                warnings,
                states_api_address,
                states_encryption,
                lists_nodes: !listed_nodes(&root).is_empty(),
                ended: overrides.ended(&root),
            })
        }
        _ => Err(source.report(reader.faults)),
    }
}

pub fn header() -> String {
    format!("kind: Cluster\napiVersion: {API_VERSION}\n")
}

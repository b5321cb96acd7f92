//! Config files, defaults and validation.

mod cluster;
mod content;
mod devices;
pub mod diff;
pub mod edits;
mod engines;
mod extras;
mod files;
mod flags;
mod ingress;
mod kept;
mod mounts;
mod names;
mod networking;
mod node;
pub mod patch;
mod placement;
mod ports;
mod print;
mod provenance;
mod reader;
mod registries;
mod rename;
mod resize;
mod scheduling;
pub mod setup;
mod source;
mod spec;
pub mod suggest;
#[cfg(test)]
mod tests;
mod version;
mod written_setup;

use std::collections::BTreeSet;
use std::path::Path;

use crate::base::error::{Hint, Result, eyre};
use crate::base::yaml::tree::Documents;
pub use devices::Device;
pub use engines::{EngineAddress, EngineSpec};
pub use extras::*;
pub use flags::{NodeFlags, PublishedPort};
pub use ingress::{Ingress, IngressPorts, Scheme};
pub use placement::ZONE_LABEL;
pub use print::to_yaml;
pub use provenance::{Flag, FlagRecord, Provenance, WrittenSetup};
use reader::Reader;
use setup::Setup;
use source::Source;
pub use spec::*;
pub use version::KubernetesVersion;

const API_VERSION: &str = "kind.x-k8s.io/v1alpha4";
const OWN_API_VERSION: &str = "kindrs/v1alpha1";
/// The JSON Schema of both formats.
pub const SCHEMA: &str = include_str!("../../schema/cluster.json");

/// What the command line or the environment sets in place of the file's values.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub name: Option<String>,
    /// Replaces the image of every node.
    pub image: Option<String>,
    /// The same, by version.
    pub version: Option<KubernetesVersion>,
    /// Stands for `registry: {}`.
    pub registry: bool,
    /// Stands for `networking.loadBalancer: true`.
    pub load_balancer: bool,
    /// Stands for `ingress`.
    pub ingress: Option<IngressPorts>,
    /// Stands for `metrics: true`.
    pub metrics: bool,
    /// Are added to every node but etcd's.
    pub devices: Vec<Device>,
    pub nodes: NodeFlags,
    /// The flags that were given as `=false`.
    pub off: BTreeSet<Flag>,
    /// Whether a step of the setup may stand for one that the cluster has. `Loaded::adopt` fills it in.
    pub may_use_stored: bool,
}

#[derive(Debug)]
pub struct Loaded {
    pub spec: ClusterSpec,
    pub setup: Setup,
    pub warnings: Vec<String>,
    /// Whether `apiServerAddress` is the user's choice and not the default.
    pub states_api_address: bool,
    /// The same for `encryptOverlay`.
    states_encryption: bool,
    lists_nodes: bool,
    /// The flags of earlier commands that this config or its own flags put an end to.
    ended: BTreeSet<Flag>,
}

impl Loaded {
    /// Takes over what the config leaves to the cluster `current`: stored secrets and steps, and what
    /// flags have turned on. Returns the flags that made a difference.
    pub fn adopt(&mut self, current: Option<&ClusterSpec>) -> Result<BTreeSet<Flag>> {
        let written = self.spec.provenance.as_mut().and_then(|it| it.setup.as_mut());
        if let Some(written) = written.filter(|written| written.refers_to_stored()) {
            written
                .fill_stored(current.and_then(|spec| spec.provenance.as_ref()?.setup.as_ref()))?;
            let mut config = serde_json::json!({"kind": "Cluster", "apiVersion": OWN_API_VERSION});
            written.add_to(&mut config);
            let text = crate::base::yaml::to_string(&config)?;
            self.setup = parse(text.as_bytes(), "the setup", &Overrides::default())?.setup;
        }
        let Some(current) = current else { return Ok(BTreeSet::new()) };
        self.spec.extras.fill_stored(&current.extras)?;
        if !self.states_encryption {
            self.spec.networking.encrypt_overlay = current.networking.encrypt_overlay;
        }
        Ok(self.spec.keep_flags(current, &self.ended, self.lists_nodes))
    }
}

/// Reads a config from a file, or from standard input for `-`. No source means one control plane.
pub fn load(source: Option<&Path>, overrides: &Overrides) -> Result<Loaded> {
    match source.filter(|path| !path.as_os_str().is_empty()) {
        Some(path) => {
            let (name, bytes) = source::read(path)?;
            // A pipe, such as a shell's `<(...)`, lies in no directory of the user's.
            let is_file = path != Path::new("-") && path.is_file() && !path.starts_with("/dev");
            let directory = path.parent().filter(|_| is_file).unwrap_or(Path::new(""));
            parse_in(directory, &bytes, &name, overrides)
        }
        None => parse(header().as_bytes(), "the flags", overrides),
    }
}

/// Checks a config and fills in its defaults. The error lists every fault found.
pub fn parse(bytes: &[u8], file_name: &str, overrides: &Overrides) -> Result<Loaded> {
    parse_in(Path::new(""), bytes, file_name, overrides)
}

fn parse_in(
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
    let mut reader = Reader::default();
    reader.faults.append(&mut documents.duplicates);
    let later = documents.read().map(|next| next.map(|root| root.line));
    if let Some(line) = later.unwrap_or_else(|fault| Some(fault.line)) {
        reader.warn(line, "only the first YAML document is used; this one is ignored");
    }
    match cluster::read(&mut reader, &root, overrides, &directory) {
        Some((spec, setup)) if reader.faults.is_empty() => {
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
                warnings,
                states_api_address,
                states_encryption,
                lists_nodes: !kept::listed_nodes(&root).is_empty(),
                ended: overrides.ended(&root),
            })
        }
        _ => Err(source.report(reader.faults)),
    }
}

fn header() -> String {
    format!("kind: Cluster\napiVersion: {API_VERSION}\n")
}

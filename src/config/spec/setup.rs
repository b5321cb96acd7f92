//! What is installed in a cluster once it runs. It is no part of the stored spec.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub steps: Vec<SetupStep>,
    /// The config's directory, in which commands run.
    pub directory: PathBuf,
    /// Whether the config asks for the cache.
    pub is_cached: bool,
    /// The config's file as the user named it, unless it came from a pipe or a program.
    pub file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct SetupStep {
    /// The step's position, counted from 1.
    pub number: usize,
    pub action: Action,
    pub timeout: Option<Duration>,
}

/// What a step does. Clusters store a digest of its serialised form, so changing that makes `apply`
/// run such steps again.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Action {
    Images(Vec<ImageSource>),
    Manifests(Vec<ManifestSource>),
    Chart(Chart),
    Wait(Wait),
    Run(Run),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HostPath {
    pub written: String,
    /// The resolved path, which differs between two checkouts of one project.
    #[serde(skip)]
    pub full: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum ImageSource {
    Engine(String),
    Archive(HostPath),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum ManifestSource {
    Path(HostPath),
    Url(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Chart {
    /// The name of the Helm release.
    pub name: String,
    pub source: ChartSource,
    pub version: Option<String>,
    pub namespace: String,
    pub values: Vec<Values>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum ChartSource {
    Path(HostPath),
    Repository {
        url: String,
        chart: String,
    },
    /// An OCI reference, or the address of a packed chart.
    Url(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Values {
    File(HostPath),
    Inline(Value),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Wait {
    pub objects: Vec<NamedObject>,
    pub namespace: String,
    pub until: Condition,
}

/// An object's type and name, as in `job/migrate`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NamedObject {
    /// Any name that kubectl takes for the type, in lower case.
    pub resource: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Condition {
    Exists,
    Gone,
    /// An entry of `status.conditions`.
    Status {
        name: String,
        value: String,
    },
    /// A field that a JSONPath selects. Without `value`, any value matches.
    Field {
        query: String,
        value: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Run {
    pub program: Program,
    pub args: Vec<String>,
    /// The files that the command depends on, if the config declares them.
    pub inputs: Option<Vec<HostPath>>,
    /// The names of the variables that the command depends on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Program {
    InPath(String),
    File(HostPath),
}

impl Program {
    pub fn written(&self) -> &str {
        match self {
            Self::InPath(name) | Self::File(HostPath { written: name, .. }) => name,
        }
    }
}

impl Setup {
    /// Returns the engine's images that precede all other work, and so can load while the cluster
    /// starts.
    pub fn leading_images(&self) -> Vec<String> {
        let sources = self.steps.iter().map_while(|step| match &step.action {
            Action::Images(sources) => Some(sources),
            _ => None,
        });
        sources.flatten().map_while(ImageSource::in_engine).collect()
    }

    /// Counts the steps that are done once the leading images are loaded.
    pub fn leading_steps(&self) -> usize {
        let is_covered = |step: &&SetupStep| match &step.action {
            Action::Images(sources) => sources.iter().all(|source| source.in_engine().is_some()),
            _ => false,
        };
        self.steps.iter().take_while(is_covered).count()
    }
}

impl ImageSource {
    fn in_engine(&self) -> Option<String> {
        match self {
            Self::Engine(name) => Some(name.clone()),
            Self::Archive(_) => None,
        }
    }
}

impl fmt::Display for ManifestSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => f.write_str(&path.written),
            Self::Url(url) => f.write_str(&without_secrets(url)),
        }
    }
}

/// Removes a URL's login and query, which may hold a token.
fn without_secrets(url: &str) -> String {
    let Ok(mut url) = url::Url::parse(url) else { return url.to_owned() };
    url.set_query(None);
    url.set_password(None).and(url.set_username("")).ok();
    url.into()
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exists => f.write_str("exists"),
            Self::Gone => f.write_str("is gone"),
            Self::Status { name, value } => write!(f, "has {name}={value}"),
            Self::Field { query, value: Some(value) } => write!(f, "has {value:?} at {query}"),
            Self::Field { query, value: None } => write!(f, "has a value at {query}"),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |items: Vec<String>| items.join(", ");
        match self {
            Self::Images(sources) => {
                let name = |source: &ImageSource| match source {
                    ImageSource::Engine(name) => name.clone(),
                    ImageSource::Archive(path) => path.written.clone(),
                };
                write!(f, "load {}", list(sources.iter().map(name).collect()))
            }
            Self::Manifests(sources) => {
                write!(f, "apply {}", list(sources.iter().map(ToString::to_string).collect()))
            }
            Self::Chart(Chart { name, source, .. }) => {
                let source = match source {
                    ChartSource::Path(path) => path.written.clone(),
                    ChartSource::Repository { url, chart } => {
                        format!("{chart} of {}", without_secrets(url))
                    }
                    ChartSource::Url(url) => without_secrets(url),
                };
                write!(f, "install the chart {source} as {name}")
            }
            Self::Wait(Wait { objects, until, .. }) => {
                let names =
                    objects.iter().map(|object| format!("{}/{}", object.resource, object.name));
                write!(f, "wait until {} {until}", list(names.collect()))
            }
            Self::Run(Run { program, args, .. }) => {
                let words =
                    std::iter::once(program.written()).chain(args.iter().map(String::as_str));
                write!(f, "run {:?} on this machine", words.collect::<Vec<_>>())
            }
        }
    }
}

impl fmt::Display for SetupStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "setup step {} ({})", self.number, self.action)
    }
}

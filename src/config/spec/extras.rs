//! The part of a spec that kind's format cannot express.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::format::is_default;
use super::ingress::Ingress;
use super::node::{NodeSpec, Role};
use crate::base::error::{Hint, Result, eyre};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Extras {
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<FileSpec>,
    #[serde(skip_serializing_if = "is_default")]
    pub cloud_provider: Option<CloudProvider>,
    #[serde(skip_serializing_if = "is_default")]
    pub registries: Vec<Registry>,
    #[serde(skip_serializing_if = "is_default")]
    pub trusted_cas: Vec<Content>,
    #[serde(skip_serializing_if = "is_default")]
    pub local_registry: Option<LocalRegistry>,
    #[serde(skip_serializing_if = "is_default")]
    pub ingress: Option<Ingress>,
    /// Whether the cluster has metrics-server.
    #[serde(skip_serializing_if = "is_default")]
    pub metrics: bool,
    /// The seconds after which a silent node counts as failed, and again until its pods move.
    #[serde(skip_serializing_if = "is_default")]
    pub failover_secs: Option<u64>,
}

/// Bytes that a config gives or points to. They are read once, so that nodes added later get the same.
#[derive(Clone, Serialize, Deserialize)]
pub struct Content {
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub bytes: Vec<u8>,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Inline,
    Path(PathBuf),
    Env(String),
    /// Stands for what the cluster has. A spec that is stored never holds this.
    Stored,
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

/// Leaves out the bytes, which may be a secret.
impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes from {:?}", self.bytes.len(), self.origin)
    }
}

impl Content {
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileSpec {
    pub path: String,
    pub mode: u32,
    pub content: Content,
    pub node_selector: NodeSelector,
}

impl FileSpec {
    /// Treats a file as a secret unless everybody may read it.
    pub fn is_secret(&self) -> bool {
        self.mode & 0o004 == 0
    }
}

/// A filter for nodes. An empty one selects every node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSelector {
    pub roles: Vec<Role>,
    pub labels: BTreeMap<String, String>,
}

impl NodeSelector {
    pub fn selects(&self, node: &NodeSpec) -> bool {
        (self.roles.is_empty() || self.roles.contains(&node.role))
            && self.labels.iter().all(|(key, value)| node.labels.get(key) == Some(value))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudProvider {
    pub config: Option<Content>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Registry {
    /// The host that begins an image's name, with the port if it has one.
    pub host: String,
    /// URLs without a final slash, tried in this order before the registry itself.
    pub mirrors: Vec<String>,
    pub login: Option<Login>,
    pub ca: Option<Content>,
    /// Whether any certificate, and plain HTTP, is accepted.
    pub insecure: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalRegistry {
    pub port: u16,
    /// The upstreams that get a pull-through cache, as URLs without a path.
    pub cache: Vec<String>,
}

impl Default for LocalRegistry {
    fn default() -> Self {
        // macOS keeps port 5000 for itself.
        Self { port: 5001, cache: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Login {
    pub username: String,
    pub password: Content,
}

impl Login {
    /// Returns the password without the line break that ends most files.
    pub fn password(&self) -> String {
        self.password.text().trim_end_matches(['\r', '\n']).to_owned()
    }
}

impl Extras {
    pub fn registry(&self, host: &str) -> Option<&Registry> {
        self.registries.iter().find(|registry| registry.host == host)
    }

    /// Returns the entry for the host of a mirror's URL.
    pub fn mirror(&self, url: &str) -> Option<&Registry> {
        self.registry(url.split('/').nth(2)?)
    }

    /// Puts the secrets of a cluster, `current`, where a config says `stored: true`.
    pub fn fill_stored(&mut self, current: &Self) -> Result<()> {
        let fill = |content: &mut Content, old: Option<&Content>, what: &str| {
            if content.origin == Origin::Stored {
                let missing = || eyre!("{what} says `stored: true`, but no cluster has it");
                let hint =
                    "`get config` leaves secrets out; give it as text, or with `path` or `env`";
                *content = old.ok_or_else(|| missing().hint(hint))?.clone();
            }
            Result::<()>::Ok(())
        };
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        current.files.iter().for_each(|old| by_path.entry(&old.path).or_default().push(old));
        for file in &mut self.files {
            let mut namesakes = by_path.get(&file.path).into_iter().flatten();
            let old = namesakes.find(|old| old.node_selector == file.node_selector);
            let old = old.map(|old| &old.content);
            fill(&mut file.content, old, &format!("the file {}", file.path))?;
        }
        if let Some(CloudProvider { config: Some(config) }) = &mut self.cloud_provider {
            let old = current.cloud_provider.as_ref().and_then(|old| old.config.as_ref());
            fill(config, old, "`cloudProvider.config`")?;
        }
        for Registry { host, login, .. } in &mut self.registries {
            let old = current.registry(host).and_then(|old| Some(&old.login.as_ref()?.password));
            if let Some(login) = login {
                fill(&mut login.password, old, &format!("the password for {host}"))?;
            }
        }
        Ok(())
    }
}

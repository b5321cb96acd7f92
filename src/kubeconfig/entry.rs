//! What a kubeconfig says about one cluster.

use std::fmt;

use serde_json::{Map, Value, json};

use super::config;
use crate::base::error::{Result, WrapErr, bail};

/// Returns the name of a cluster's context, cluster and user. Other tools find clusters by it.
pub fn entry_name(cluster: &str) -> String {
    format!("kind-{cluster}")
}

const EXTENSION: &str = "kindrs.io/cluster";

/// Returns the cluster that an item of `clusters` stands for, if kindrs made it on this engine.
pub(super) fn cluster_on<'a>(item: &'a Value, engine: &str) -> Option<&'a str> {
    let mut extensions = item["cluster"]["extensions"].as_array()?.iter();
    extensions.find(|mark| mark["name"] == EXTENSION && mark["extension"]["engine"] == engine)?;
    item["name"].as_str()?.strip_prefix("kind-")
}

#[derive(Clone)]
pub struct Entry {
    name: String,
    cluster: Map<String, Value>,
    user: Map<String, Value>,
}

impl Entry {
    /// Takes the server and the credentials from kubeadm's `admin.conf`.
    pub fn from_admin_conf(text: &str, cluster: &str) -> Result<Self> {
        let config = config::parse(text).wrap_err("cannot read admin.conf")?;
        let only = |list: &str, field: &str| {
            if let Some([item]) = config.get(list).and_then(Value::as_array).map(Vec::as_slice)
                && let Some(body) = item[field].as_object()
            {
                return Ok(body.clone());
            }
            bail!("admin.conf does not have exactly one {field}")
        };
        let name = entry_name(cluster);
        Ok(Self { name, cluster: only("clusters", "cluster")?, user: only("users", "user")? })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn server(&self) -> Option<&str> {
        self.cluster.get("server")?.as_str()
    }

    #[must_use]
    pub fn with_server(mut self, url: impl Into<String>) -> Self {
        self.cluster.insert("server".into(), url.into().into());
        self
    }

    /// Sets the name to verify, for a server address that the certificate does not name.
    #[must_use]
    pub fn with_tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.cluster.insert("tls-server-name".into(), name.into().into());
        self
    }

    /// Records the cluster's engine, so that `prune` can tell when it has gone.
    #[must_use]
    pub fn with_engine(mut self, id: &str) -> Self {
        let mark = json!([{"extension": {"engine": id}, "name": EXTENSION}]);
        self.cluster.insert("extensions".into(), mark);
        self
    }

    /// Returns each list of a kubeconfig, with this entry's item for it.
    pub(super) fn items(&self) -> [(&'static str, Value); 3] {
        let name = &self.name;
        [
            ("clusters", json!({"cluster": self.cluster, "name": name})),
            ("contexts", json!({"context": {"cluster": name, "user": name}, "name": name})),
            ("users", json!({"name": name, "user": self.user})),
        ]
    }
}

/// Leaves the credentials out.
impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("name", &self.name).finish_non_exhaustive()
    }
}

//! How a cluster's nodes and tools learn of registries.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::FileSet;
use super::containerd::{HOSTS_DIRECTORY, empty_hosts_file};
use super::paths::REGISTRY_LOGINS;
use crate::base::error::{Hint, Result, eyre};
use crate::config::{ClusterSpec, Extras, LocalRegistry, Login, Registry};

/// Ends the names of registries' containers, so that one item of `NO_PROXY` covers them all.
pub const DOMAIN: &str = ".kindrs";
pub const PORT: u16 = 5000;
/// The namespace and name of the ConfigMap in which Tilt and other tools look for a registry.
pub const HOSTING: (&str, &str) = ("kube-public", "local-registry-hosting");
const DOCKER_HUB: &str = "docker.io";

/// The local registry, or a pull-through cache.
pub struct Server {
    /// The host that begins an image's name.
    pub host: String,
    /// The name of its container, and of its volume.
    pub container: String,
    pub role: Role,
}

pub enum Role {
    Local { port: u16 },
    Cache { upstream: String },
}

impl Server {
    fn local(&LocalRegistry { port, .. }: &LocalRegistry) -> Self {
        let host = format!("localhost:{port}");
        let container = format!("registry-{port}{DOMAIN}");
        Self { host, container, role: Role::Local { port } }
    }

    fn cache(url: &str) -> Self {
        let host = url.rsplit('/').next().unwrap_or_default().to_owned();
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let word: String = host.chars().take(40).map(plain).collect();
        let container =
            format!("cache-{word}-{}{DOMAIN}", hex::encode(&Sha256::digest(&host)[..3]));
        let upstream = url.replace(&host, api_host(&host));
        Self { host, container, role: Role::Cache { upstream } }
    }

    /// Returns the server's address on the nodes' network.
    pub fn address(&self) -> String {
        format!("{}:{PORT}", self.container)
    }
}

pub fn servers(extras: &Extras) -> Vec<Server> {
    let Some(local) = &extras.local_registry else { return Vec::new() };
    [Server::local(local)]
        .into_iter()
        .chain(local.cache.iter().map(|url| Server::cache(url)))
        .collect()
}

pub fn hosting(extras: &Extras) -> Option<Value> {
    let server = Server::local(extras.local_registry.as_ref()?);
    let text =
        format!("host: \"{}\"\nhostFromClusterNetwork: \"{}\"\n", server.host, server.address());
    Some(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": HOSTING.0, "name": HOSTING.1},
        "data": {"localRegistryHosting.v1": text},
    }))
}

fn api_host(host: &str) -> &str {
    if host == DOCKER_HUB { "registry-1.docker.io" } else { host }
}

/// Returns the config's registries, with the local registry and the caches as their first mirrors.
pub fn all(extras: &Extras) -> Vec<Registry> {
    let mut all = extras.registries.clone();
    for server in servers(extras) {
        // A builder in a pod pushes to the local registry under its address.
        let other_name = matches!(server.role, Role::Local { .. }).then(|| server.address());
        for host in [server.host.clone()].into_iter().chain(other_name) {
            let listed = all.iter().position(|registry| registry.host == host);
            let mut registry = listed.map(|at| all.remove(at)).unwrap_or_default();
            registry.mirrors.insert(0, format!("http://{}", server.address()));
            registry.insecure |=
                matches!(&server.role, Role::Cache { upstream } if upstream.starts_with("http:"));
            all.push(Registry { host, ..registry });
        }
    }
    all
}

pub fn files(extras: &Extras) -> Result<FileSet> {
    let mut files = FileSet::new();
    let mut logins = Map::new();
    let guarded = guarded_logins(extras);
    for registry in &all(extras) {
        let hosts = format!("{HOSTS_DIRECTORY}/{}/hosts.toml", registry.host);
        files.insert(hosts, (0o600, hosts_toml(extras, registry)?.into()));
        if let Some(ca) = &registry.ca {
            files.insert(ca_path(registry), (0o644, ca.bytes.clone()));
        }
        if let Some(login) =
            registry.login.as_ref().filter(|_| !guarded.contains_key(api_host(&registry.host)))
        {
            let key = if registry.host == DOCKER_HUB { "index.docker.io" } else { &registry.host };
            logins.insert(key.to_owned(), json!({"auth": basic(login)}));
        }
    }
    if !logins.is_empty() {
        files.insert(REGISTRY_LOGINS.into(), (0o600, json!({"auths": logins}).to_string().into()));
    }
    Ok(files)
}

/// Returns the logins of registries that have mirrors, by host. containerd offers a login from the
/// kubelet to any mirror that asks, so these go in its own config, where each holds for one host.
pub fn guarded_logins(extras: &Extras) -> BTreeMap<String, String> {
    let mirrored = extras.registries.iter().filter(|registry| !registry.mirrors.is_empty());
    let login = |registry: &Registry| {
        Some((api_host(&registry.host).to_owned(), basic(registry.login.as_ref()?)))
    };
    mirrored.filter_map(login).collect()
}

fn ca_path(registry: &Registry) -> String {
    format!("{HOSTS_DIRECTORY}/{}/ca.crt", registry.host)
}

fn basic(login: &Login) -> String {
    BASE64_STANDARD.encode(format!("{}:{}", login.username, login.password()))
}

fn tls(registry: Option<&Registry>) -> Value {
    let mut settings = json!({});
    if let Some(registry) = registry.filter(|registry| registry.ca.is_some()) {
        settings["ca"] = ca_path(registry).into();
    }
    if registry.is_some_and(|registry| registry.insecure) {
        settings["skip_verify"] = true.into();
    }
    settings
}

fn hosts_toml(extras: &Extras, registry: &Registry) -> Result<String> {
    let host = api_host(&registry.host);
    let mut file = empty_hosts_file(tls(Some(registry)));
    file["server"] = format!("https://{host}").into();
    for url in &registry.mirrors {
        let own = extras.mirror(url);
        let mut mirror = tls(own);
        mirror["capabilities"] = json!(["pull", "resolve"]);
        // containerd would add a second /v2.
        if url.contains("/v2/") {
            mirror["override_path"] = true.into();
        }
        if let Some(login) = own.and_then(|own| own.login.as_ref()) {
            mirror["header"] = json!({"Authorization": format!("Basic {}", basic(login))});
        }
        file["host"][url] = mirror;
    }
    if registry.insecure {
        // The server is tried last.
        file["host"][format!("https://{host}")] = tls(Some(registry));
        file["server"] = format!("http://{host}").into();
    }
    Ok(toml::to_string(&file)?)
}

/// Refuses a containerd config under which `registries` would do nothing.
pub fn check_containerd(spec: &ClusterSpec, config: &str) -> Result<()> {
    if all(&spec.extras).is_empty() || config.contains(HOSTS_DIRECTORY) {
        return Ok(());
    }
    Err(eyre!(
        "`registries` and `registry` need containerd to read {HOSTS_DIRECTORY}, and its config says otherwise"
    )
    .hint("move the mirrors and TLS settings from `containerdConfigPatches` to `registries`"))
}

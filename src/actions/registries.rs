//! The files through which a node's containerd and kubelet learn of registries.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Map, Value, json};

use super::local_registry::{self, Role};
use super::managed::Wanted;
use crate::config::{ClusterSpec, Extras, Login, Registry};
use crate::containerd::HOSTS_DIRECTORY;
use crate::error::{Hint, Result, eyre};

/// The kubelet passes these with each pull. In containerd's own config they could reach its log.
pub(super) const LOGINS: &str = "/var/lib/kubelet/config.json";
const DOCKER_HUB: &str = "docker.io";

pub(super) fn api_host(host: &str) -> &str {
    if host == DOCKER_HUB { "registry-1.docker.io" } else { host }
}

/// Those of the config, with the local registry and the caches as their first mirrors.
pub(super) fn all(extras: &Extras) -> Vec<Registry> {
    let mut all = extras.registries.clone();
    for server in local_registry::servers(extras) {
        let listed = all.iter().position(|registry| registry.host == server.host);
        let mut registry = listed.map(|at| all.remove(at)).unwrap_or_default();
        registry.mirrors.insert(0, format!("http://{}", server.address()));
        registry.insecure |=
            matches!(server.role, Role::Cache { upstream } if upstream.starts_with("http:"));
        all.push(Registry { host: server.host, ..registry });
    }
    all
}

pub(super) fn files(extras: &Extras) -> Result<Wanted> {
    let (mut files, mut logins) = (Wanted::new(), Map::new());
    for registry in &all(extras) {
        let hosts = format!("{HOSTS_DIRECTORY}/{}/hosts.toml", registry.host);
        files.insert(hosts, (0o600, hosts_toml(extras, registry)?.into()));
        if let Some(ca) = &registry.ca {
            files.insert(ca_path(registry), (0o644, ca.bytes.clone()));
        }
        if let Some(login) = &registry.login {
            let key = if registry.host == DOCKER_HUB { "index.docker.io" } else { &registry.host };
            logins.insert(key.to_owned(), json!({"auth": basic(login)}));
        }
    }
    if !logins.is_empty() {
        files.insert(LOGINS.into(), (0o600, json!({"auths": logins}).to_string().into()));
    }
    Ok(files)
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
    let mut file = tls(Some(registry));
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
pub(super) fn check_containerd(spec: &ClusterSpec, config: &str) -> Result<()> {
    if all(&spec.extras).is_empty() || config.contains(HOSTS_DIRECTORY) {
        return Ok(());
    }
    Err(eyre!(
        "`registries` and `registry` need containerd to read {HOSTS_DIRECTORY}, and its config says otherwise"
    )
    .hint("move the mirrors and TLS settings from `containerdConfigPatches` to `registries`"))
}

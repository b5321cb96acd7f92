//! The registry settings that containerd once took in its config, as `hosts.toml` files.
//!
//! containerd 2.2.0 and 2.2.1 load no CRI plugin while the old form is there. All read the new one.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::error::{Result, WrapErr, ensure};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Inline {
    mirrors: BTreeMap<String, Mirror>,
    configs: BTreeMap<String, Host>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mirror {
    endpoint: Vec<String>,
}

#[derive(Deserialize)]
struct Host {
    tls: Option<Tls>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tls {
    insecure_skip_verify: bool,
    ca_file: String,
    cert_file: String,
    key_file: String,
}

/// Takes the mirrors and TLS settings out of the `registry` table. Returns the text of the
/// `hosts.toml` that replaces them, by the name of its directory.
pub fn extract(registry: &mut Value) -> Result<BTreeMap<String, String>> {
    let inline = Inline::deserialize(&*registry)
        .wrap_err("cannot read `registry.mirrors` or `registry.configs` of containerd's config")?;
    if let Some(table) = registry.as_object_mut() {
        table.shift_remove("mirrors");
    }
    if let Some(hosts) = registry.get_mut("configs").and_then(Value::as_object_mut) {
        hosts.values_mut().filter_map(Value::as_object_mut).for_each(|host| {
            host.shift_remove("tls");
        });
    }
    let with_tls = inline.configs.iter().filter(|(_, host)| host.tls.is_some());
    let file = |host: &String| {
        let is_a_name = !host.contains('/') && !matches!(host.as_str(), "" | "." | "..");
        ensure!(is_a_name, "{host:?} in containerd's `registry` settings is no registry's host");
        let directory = if host == "*" { "_default" } else { host };
        Ok((directory.to_owned(), toml::to_string(&inline.hosts_file(host))?))
    };
    inline.mirrors.keys().chain(with_tls.map(|(host, _)| host)).map(file).collect()
}

/// Returns a `hosts.toml` with the registry's own settings and no mirror yet.
pub fn empty_hosts_file(mut settings: Value) -> Value {
    // containerd 1.7 ignores a file that lacks this table.
    settings["host"] = json!({});
    settings
}

impl Inline {
    /// Returns a registry's `hosts.toml`. The registry itself is tried after its mirrors.
    fn hosts_file(&self, registry: &str) -> Value {
        let mut file = empty_hosts_file(self.tls(registry));
        let mirror = self.mirrors.get(registry).or(self.mirrors.get("*"));
        for endpoint in mirror.iter().flat_map(|mirror| &mirror.endpoint) {
            let (scheme, rest) = endpoint.split_once("://").unwrap_or(("", endpoint));
            let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
            let is_local = ["localhost", "127.0.0.1", "[::1]"].iter().any(|local| {
                host.strip_prefix(local)
                    .is_some_and(|port| port.is_empty() || port.starts_with(':'))
            });
            let scheme = match scheme {
                "" if is_local => "http",
                "" => "https",
                given => given,
            };
            let mut settings = self.tls(host);
            settings["capabilities"] = json!(["pull", "resolve"]);
            // An endpoint with a path got no /v2 added.
            if !path.is_empty() {
                settings["override_path"] = true.into();
            }
            file["host"][format!("{scheme}://{rest}")] = settings;
        }
        file
    }

    fn tls(&self, host: &str) -> Value {
        let mut settings = json!({});
        let Some(tls) = self.configs.get(host).and_then(|host| host.tls.as_ref()) else {
            return settings;
        };
        settings["skip_verify"] = tls.insecure_skip_verify.into();
        if !tls.ca_file.is_empty() {
            settings["ca"] = json!(tls.ca_file);
        }
        if !tls.cert_file.is_empty() {
            settings["client"] = json!([[tls.cert_file, tls.key_file]]);
        }
        settings
    }
}

//! A node's containerd config: the image's file, our defaults and the user's patches.

mod layout;
mod mirrors;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use json_patch::PatchOperation;
use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

use super::FileSet;
use crate::base::error::{Hint, Result, WrapErr, eyre};
use crate::config::{ContainerdPatches, patch};
use layout::{CRI, Layout};
pub(super) use mirrors::empty_hosts_file;

/// Where kind's registry recipes put their `hosts.toml` files.
pub const HOSTS_DIRECTORY: &str = "/etc/containerd/certs.d";
const MIRRORS_DIRECTORY: &str = "/etc/containerd/mirrors.d";

#[derive(Debug)]
pub struct Configured {
    pub toml: String,
    /// The files that the config points to.
    pub files: FileSet,
    pub warnings: Vec<String>,
}

/// Refuses the TOML patches that no image's config could take.
pub fn check(patches: &ContainerdPatches) -> Result<()> {
    let patches = ContainerdPatches { merge: patches.merge.clone(), json: Vec::new() };
    configure("version = 2", &patches).map(drop)
}

/// Returns the new text of `/etc/containerd/config.toml`.
pub fn configure(original_toml: &str, patches: &ContainerdPatches) -> Result<Configured> {
    let (version, config) = read(original_toml)?;
    let mut file = File { config, layout: Layout::of(version), user_chose_hosts: false };
    let image_hosts = file.config.pointer(file.hosts().as_str()).cloned();

    // Without CAP_SYS_RESOURCE, as in many CI sandboxes, no pod starts otherwise.
    file.merge(&json!({ "plugins": { CRI: { "restrict_oom_score_adj": true } } }));
    let mut warnings = Vec::new();
    let bodies = patches.merge.iter().map(|text| patch::toml_document(text));
    let mut bodies = bodies.collect::<Result<Vec<_>, _>>()?;
    let has_exact = bodies.iter().any(|body| body["version"] == version);
    for (index, body) in bodies.iter_mut().enumerate() {
        let named = body.as_object_mut().and_then(|table| table.shift_remove("version"));
        let reason = match named.filter(|named| *named != version) {
            // Such a list holds the same settings once for each version.
            Some(named) if has_exact => {
                format!("it is for version {named}, and another is for {version}")
            }
            Some(named) if !named.as_u64().is_some_and(|named| layout::KNOWN.contains(&named)) => {
                format!("version {named} is unknown; write it for `version = {version}`")
            }
            _ => {
                file.merge(body);
                continue;
            }
        };
        warnings.push(format!("containerdConfigPatches[{index}] has no effect: {reason}"));
    }
    for (index, text) in patches.json.iter().enumerate() {
        for operation in patch::operations(text)? {
            file.apply(operation)
                .wrap_err_with(|| format!("cannot apply containerdConfigPatchesJSON6902[{index}]"))
                .hint(
                    "`containerdConfigPatches` takes TOML, and creates the tables that it needs",
                )?;
        }
    }
    let files = file.settle_registry(image_hosts)?;
    warnings.extend(file.unknown_plugins());

    let toml = toml::to_string(&file.config)
        .wrap_err("the patched containerd config is not TOML")
        .hint("TOML has no null; delete a setting with `op: remove`")?;
    Ok(Configured { toml, files, warnings })
}

/// Takes the `old` logins out of a config, and puts in the `new` ones. Both are by host, in Base64.
pub fn with_logins(
    toml: &str,
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> Result<String> {
    if old.is_empty() && new.is_empty() {
        return Ok(toml.to_owned());
    }
    let (version, config) = read(toml)?;
    let mut file = File { config, layout: Layout::of(version), user_chose_hosts: false };
    let gone = old.keys().map(|host| (host, Value::Null));
    for (host, entry) in
        gone.chain(new.iter().map(|(host, login)| (host, json!({"auth": {"auth": login}}))))
    {
        file.merge_at(&file.registry(), &json!({"configs": {host: entry}}));
    }
    Ok(toml::to_string(&file.config)?)
}

/// Returns a config's version, and the config.
fn read(toml: &str) -> Result<(u64, Value)> {
    let read = || -> Result<_> {
        let config = patch::toml_document(toml)?;
        let version = config["version"].as_u64().filter(|version| *version >= 2);
        Ok((version.ok_or_else(|| eyre!("it needs a `version` of 2 or later"))?, config))
    };
    read().wrap_err("cannot use the node image's containerd config")
}

struct File {
    config: Value,
    layout: Layout,
    /// Whether a patch set the registry's `config_path`, even to the image's own value.
    user_chose_hosts: bool,
}

impl File {
    fn registry(&self) -> PointerBuf {
        self.layout.locate(&PointerBuf::from_tokens(["plugins", CRI, "registry"]))
    }

    fn hosts(&self) -> PointerBuf {
        self.registry().with_trailing_token("config_path")
    }

    /// Merges setting by setting, since another layout spreads one table over several.
    fn merge(&mut self, body: &Value) {
        self.merge_at(&PointerBuf::root(), body);
    }

    fn merge_at(&mut self, path: &PointerBuf, value: &Value) {
        if let Some(table) = value.as_object().filter(|table| !table.is_empty()) {
            for (key, value) in table {
                self.merge_at(&path.with_trailing_token(key.as_str()), value);
            }
            return;
        }
        let path = self.layout.locate(path);
        self.user_chose_hosts |= path == self.hosts();
        let keys: Vec<_> = path.tokens().map(|token| token.decoded().into_owned()).collect();
        let nested = keys.into_iter().rfold(value.clone(), |inner, key| json!({ key: inner }));
        json_patch::merge(&mut self.config, &nested);
    }

    fn apply(&mut self, mut operation: PatchOperation) -> Result<()> {
        let (path, from) = match &mut operation {
            PatchOperation::Add(op) => (&mut op.path, None),
            PatchOperation::Remove(op) => (&mut op.path, None),
            PatchOperation::Replace(op) => (&mut op.path, None),
            PatchOperation::Test(op) => (&mut op.path, None),
            PatchOperation::Move(op) => (&mut op.path, Some(&mut op.from)),
            PatchOperation::Copy(op) => (&mut op.path, Some(&mut op.from)),
        };
        for path in [path].into_iter().chain(from) {
            *path = self.layout.locate(path);
        }
        let is_test = matches!(operation, PatchOperation::Test(_));
        self.user_chose_hosts |= !is_test && *operation.path() == self.hosts();
        patch::apply(&mut self.config, &operation)
    }

    /// Points `config_path` at one directory, and returns the files that patches mean it to have.
    fn settle_registry(&mut self, image_hosts: Option<Value>) -> Result<FileSet> {
        let path = self.registry();
        let registry = self.config.pointer_mut(path.as_str());
        let inline = registry.map(mirrors::extract).transpose()?.unwrap_or_default();
        let hosts = self.config.pointer(self.hosts().as_str()).filter(|path| *path != "");
        let chosen =
            self.user_chose_hosts || hosts.is_some_and(|h| Some(h) != image_hosts.as_ref());
        if inline.is_empty() {
            if hosts.is_none() && !chosen {
                self.merge_at(&self.hosts(), &json!(HOSTS_DIRECTORY));
            }
            return Ok(FileSet::new());
        }
        if hosts.is_some() && chosen {
            return Err(eyre!(
                "containerd refuses `registry.config_path` together with `registry.mirrors` or \
                 `registry.configs.*.tls`"
            )
            .hint("keep only one of them in `containerdConfigPatches`"));
        }
        // Apart from the usual directory, which users often mount from the host.
        self.merge_at(&self.hosts(), &json!(MIRRORS_DIRECTORY));
        let file = |(host, text): (String, String)| {
            (format!("{MIRRORS_DIRECTORY}/{host}/hosts.toml"), (0o644, text.into_bytes()))
        };
        Ok(inline.into_iter().map(file).collect())
    }

    /// Version 1 named plugins by one word, which later versions refuse or ignore.
    fn unknown_plugins(&self) -> impl Iterator<Item = String> {
        let names = self.config["plugins"].as_object().into_iter().flat_map(|table| table.keys());
        names.filter(|name| name.split('.').count() < 4).map(|name| {
            format!(
                "containerd has no plugin {name:?}; use its full name in quotes, as in \
                 [plugins.\"{CRI}\"]"
            )
        })
    }
}

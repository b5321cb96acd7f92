//! The settings that the `docker` command keeps in `~/.docker`.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use serde::Deserialize;

use crate::base::error::{Hint, Result, WrapErr, eyre};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClientConfig {
    #[serde(skip)]
    pub dir: PathBuf,
    pub current_context: Option<String>,
    proxies: Option<HashMap<String, Proxies>>,
}

/// Proxy settings meant for containers.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Proxies {
    pub http_proxy: Option<String>,
    pub https_proxy: Option<String>,
    pub no_proxy: Option<String>,
}

impl ClientConfig {
    pub fn load() -> Result<Self> {
        let named = std::env::var_os("DOCKER_CONFIG").filter(|dir| !dir.is_empty());
        let home = || std::env::home_dir().unwrap_or_default().join(".docker");
        Self::read(named.map_or_else(home, PathBuf::from))
    }

    pub fn read(dir: PathBuf) -> Result<Self> {
        let bare = Self { dir, ..Self::default() };
        let path = bare.file();
        let text = match std::fs::read_to_string(&path) {
            // A file left behind by `sudo docker` does not stop the docker command either.
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                return Ok(bare);
            }
            other => other.wrap_err_with(|| format!("cannot read {}", path.display()))?,
        };
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Ok(bare);
        }
        // serde's message may quote a password, so only the position is kept.
        let config = serde_json::from_str(text)
            .map_err(|e| {
                eyre!("{} is not a valid Docker config (line {})", path.display(), e.line())
            })
            .hint("correct the file, or point DOCKER_CONFIG at another directory")?;
        Ok(Self { dir: bare.dir, ..config })
    }

    pub fn file(&self) -> PathBuf {
        self.dir.join("config.json")
    }

    pub fn proxies(&self, engine: &str) -> Proxies {
        let entry = self.proxies.as_ref().and_then(|all| all.get(engine).or(all.get("default")));
        entry.cloned().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engines_own_proxies_replace_the_default_ones() {
        let text = r#"{"proxies": {"default": {"httpProxy": "a"}, "tcp://b:1": {"noProxy": "b"}}}"#;
        let config: ClientConfig = serde_json::from_str(text).unwrap();
        assert_eq!(config.proxies("unix:///x").http_proxy.as_deref(), Some("a"));
        let own = Proxies { no_proxy: Some("b".into()), ..Proxies::default() };
        assert_eq!(config.proxies("tcp://b:1"), own);
    }
}

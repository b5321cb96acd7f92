//! The name of a directory's own cluster.

use std::path::Path;

use sha2::{Digest, Sha256};

use crate::base::os;
use crate::config::spec::Directory;

/// Leaves room for the digest and for `-external-load-balancer`.
const MAX_STEM: usize = 30;

/// Returns the directory under its real path, so that every way to it leads to the same cluster.
pub fn resolve(path: &Path) -> Result<Directory, String> {
    let real = dunce::canonicalize(path).map_err(|error| {
        format!("`perDirectory` needs the directory {}: {error}", path.display())
    })?;
    let path = real.into_os_string().into_string();
    let path =
        path.map_err(|path| format!("`perDirectory` needs a path in UTF-8, not {path:?}"))?;
    Ok(Directory { path, computer: os::computer_name() })
}

/// Returns the config's `name`, or else the directory's, with a digest of the whole path.
pub fn cluster_name(directory: &Directory, written: Option<&str>) -> String {
    let digest = hex::encode(&Sha256::digest(&directory.path)[..4]);
    if let Some(name) = written {
        return format!("{name}-{digest}");
    }
    let last = Path::new(&directory.path).file_name().unwrap_or_default().to_string_lossy();
    let last = last.to_ascii_lowercase();
    let words = last.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("-");
    stem.truncate(MAX_STEM);
    format!("{}-{digest}", if stem.is_empty() { "kind" } else { stem.trim_end_matches('-') })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ClusterName;

    /// Users' clusters are found by these names.
    #[test]
    fn a_name_follows_from_the_whole_path_and_is_always_valid() {
        let name = |path: &str, written| {
            cluster_name(&Directory { path: path.into(), computer: String::new() }, written)
        };
        assert_eq!(name("/a/Fix_Login (2)", None), "fix-login-2-94c67dec");
        assert_eq!(name("/a/Fix_Login (2)", Some("shop")), "shop-94c67dec");
        assert_ne!(name("/a/app", None), name("/b/app", None));
        for path in ["/", "/日本語", "/.-x-.", &format!("/{}", "ab-".repeat(40))] {
            let name = name(path, None);
            assert!(ClusterName::new(&name).is_ok() && name.len() <= 40, "{name}");
        }
    }
}

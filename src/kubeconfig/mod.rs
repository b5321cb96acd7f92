//! The user's kubeconfig files, in which a cluster is the entry `kind-<name>`.

mod config;
mod document;
mod entry;
mod file;
mod splice;
mod temporary;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::document::Document;
pub use self::entry::{Entry, entry_name};
pub use self::temporary::Temporary;
use crate::base::error::{Hint, Result, WrapErr, combine, eyre};
use crate::base::os;

const OWN_FILES: &str = ".kube/kindrs";
/// The variable in which `kindrs env` keeps the `KUBECONFIG` that it replaces.
pub const OUTER: &str = "KINDRS_OUTER_KUBECONFIG";

/// Returns the file that [`merge`] writes to.
pub fn file(explicit: Option<&Path>) -> Result<PathBuf> {
    target(candidates(explicit))
}

/// Adds or replaces the entry and makes it current. Returns the file that was written.
pub fn merge(explicit: Option<&Path>, entry: &Entry) -> Result<PathBuf> {
    let path = file(explicit)?;
    // The entry holds the key of the cluster's administrator.
    os::close_to_strangers(&path);
    edit(&path, |document| document.merge(entry))?;
    Ok(path)
}

/// Puts the entry into its cluster's own file, if there is one.
pub fn merge_into_own(entry: &Entry) -> Result<()> {
    let own = own_file_of(entry.name()).filter(|own| own.is_file());
    own.map_or(Ok(()), |own| merge(Some(&own), entry).map(drop))
}

/// Returns the file that holds this cluster alone, for `kindrs env`. Once it exists, it is kept up to date.
pub fn own_file(cluster: &str) -> Result<PathBuf> {
    own_file_of(&entry_name(cluster))
        .ok_or_else(|| eyre!("there is no home directory for a kubeconfig"))
}

/// Leaves the own file of a cluster that does not exist without its entry, and ready to take the next.
pub fn reserve(own: &Path, cluster: &str) -> Result<()> {
    edit(own, |document| document.remove(&entry_name(cluster)))?;
    if !own.exists() {
        file::replace(own, "")?;
    }
    Ok(())
}

fn own_file_of(entry: &str) -> Option<PathBuf> {
    let is_plain = !entry.contains(['/', '\\']);
    std::env::home_dir().filter(|_| is_plain).map(|home| home.join(OWN_FILES).join(entry))
}

/// Updates the entry in the files that have it, and leaves contexts as they are.
pub fn refresh(explicit: Option<&Path>, entry: &Entry) -> Result<()> {
    edit_where_named(&holders(explicit, entry.name()), entry.name(), |document| {
        document.refresh(entry)
    })
}

/// Removes a cluster's entry from every file in use.
pub fn remove(explicit: Option<&Path>, cluster: &str) -> Result<()> {
    let name = entry_name(cluster);
    edit_where_named(&holders(explicit, &name), &name, |document| document.remove(&name))
}

/// Returns whether `KUBECONFIG` is a file that `kindrs env` has named.
pub fn is_narrowed() -> bool {
    let is_own = |path: &Path| path.parent().is_some_and(|parent| parent.ends_with(OWN_FILES));
    std::env::var_os("KUBECONFIG").is_some_and(|path| is_own(path.as_ref()))
}

/// Returns the files that may have an entry. Those from before `kindrs env` are among them.
fn holders(explicit: Option<&Path>, entry: &str) -> Vec<PathBuf> {
    let outer = is_narrowed()
        .then(|| candidates_from(explicit, std::env::var_os(OUTER), std::env::home_dir()));
    [candidates(explicit), outer.unwrap_or_default(), Vec::from_iter(own_file_of(entry))].concat()
}

/// Returns the kindrs clusters on this engine that have entries. Skips unreadable files.
pub fn clusters_on(explicit: Option<&Path>, engine: &str) -> BTreeSet<String> {
    let read = |path: &PathBuf| config::parse(&file::read(path).ok()?).ok()?.remove("clusters");
    let lists: Vec<_> = candidates(explicit).iter().filter_map(read).collect();
    let items = lists.iter().filter_map(|list| list.as_array()).flatten();
    items.filter_map(|item| entry::cluster_on(item, engine)).map(str::to_owned).collect()
}

/// Returns the file that [`merge`] would write to, if other users can read it.
pub fn exposed(explicit: Option<&Path>) -> Option<PathBuf> {
    let path = file(explicit).ok()?;
    path.metadata().is_ok_and(|file| file.is_file() && os::others_can_read(&file)).then_some(path)
}

/// Finds out early whether [`merge`] would fail.
pub fn check(explicit: Option<&Path>) -> Result<()> {
    let path = file(explicit)?;
    let check = || Document::parse(file::read(&path)?).and_then(|_| file::check_writable(&path));
    check().wrap_err_with(|| format!("cannot use the kubeconfig {}", path.display()))
}

fn edit(path: &Path, change: impl Fn(&mut Document)) -> Result<()> {
    let edit = || {
        let _lock = file::Lock::take(path)?;
        let mut document = Document::parse(file::read(path)?)?;
        change(&mut document);
        document.changed_text()?.map_or(Ok(()), |text| file::replace(path, &text))
    };
    edit().wrap_err_with(|| format!("cannot update the kubeconfig {}", path.display()))
}

/// Edits the files that mention the name. Others are not even locked; they may be shared or broken.
fn edit_where_named(paths: &[PathBuf], name: &str, change: impl Fn(&mut Document)) -> Result<()> {
    let named = paths.iter().filter(|path| path.is_file());
    let named = named.filter(|path| file::read(path).map_or(true, |text| text.contains(name)));
    combine(named.filter_map(|path| edit(path, &change).err()).collect())
}

fn candidates(explicit: Option<&Path>) -> Vec<PathBuf> {
    candidates_from(explicit, std::env::var_os("KUBECONFIG"), std::env::home_dir())
}

fn candidates_from(
    explicit: Option<&Path>,
    list: Option<OsString>,
    home: Option<PathBuf>,
) -> Vec<PathBuf> {
    let named = |path: &Path| !path.as_os_str().is_empty();
    if let Some(path) = explicit.filter(|path| named(path)) {
        return vec![path.to_owned()];
    }
    let mut paths = Vec::new();
    for path in std::env::split_paths(&list.unwrap_or_default()) {
        if named(&path) && !paths.contains(&path) {
            paths.push(path);
        }
    }
    if paths.is_empty() {
        paths.extend(home.map(|home| home.join(".kube/config")));
    }
    paths
}

/// Returns the file that kubectl would write to: the first that exists, or else the last.
fn target(candidates: Vec<PathBuf>) -> Result<PathBuf> {
    let path = candidates.iter().find(|path| path.is_file()).or(candidates.last()).cloned();
    path.ok_or_else(|| eyre!("there is no home directory for a kubeconfig"))
        .hint("name a file with --kubeconfig or KUBECONFIG")
}

//! Finding the config that gives a directory its own cluster.

use std::path::{Path, PathBuf};

use super::source::{self, Source};
use super::{directory, load};
use crate::base::error::{Result, WrapErr, eyre};
use crate::base::os;
use crate::base::yaml::tree::{Documents, Node};
use crate::config::spec::suggest;

const FILE: &str = "kindrs.yaml";
const FIELD: &str = "perDirectory";

#[derive(Clone, Debug, PartialEq)]
pub enum Nearest {
    Own {
        file: PathBuf,
        cluster: String,
    },
    /// Another user's file, which is not to be trusted, as a config can run commands.
    Foreign(PathBuf),
}

/// Looks for a `kindrs.yaml` that says `perDirectory: true`, from `start` up to the root of its worktree.
pub fn nearest(start: &Path) -> Result<Option<Nearest>> {
    for place in start.ancestors() {
        let file = place.join(FILE);
        if file.is_file() {
            let is_own = [file.symlink_metadata()?, file.metadata()?].iter().all(os::is_own);
            match cluster_of(&file, is_own) {
                Ok(None) => {}
                Ok(Some(cluster)) if is_own => return Ok(Some(Nearest::Own { file, cluster })),
                Err(error) if is_own => return Err(error),
                _ => return Ok(Some(Nearest::Foreign(file))),
            }
        }
        if place.join(".git").exists() {
            break;
        }
    }
    Ok(None)
}

/// Reads only the two fields that give the name, so that a cluster can be deleted while the rest is wrong.
fn cluster_of(file: &Path, is_own: bool) -> Result<Option<String>> {
    let (name, bytes) = source::read(file)?;
    let source = Source::decode(&bytes, &name)?;
    let root = Documents::new(source.text()).read().ok().flatten();
    let field = |name| root.as_ref()?.get(name);
    let is_named = |line: &str| {
        let key = line.split([':', '#']).next().unwrap_or_default().trim();
        suggest::closest(key, [FIELD]).is_some() && key.len() > "directory".len()
    };
    match field(FIELD).and_then(|value| value.boolean().or(value.is_null().then_some(false))) {
        Some(true) => {
            let place = directory::resolve(file.parent().unwrap_or(file));
            let place = place.map_err(|why| eyre!(why))?;
            let written = field("name").filter(|name| !name.is_null()).and_then(Node::text);
            Ok(Some(directory::cluster_name(&place, written.filter(|name| !name.is_empty()))))
        }
        Some(false) => Ok(None),
        None if field(FIELD).is_none() && !source.text().lines().any(is_named) => Ok(None),
        None if !is_own => Err(eyre!("{name} has a fault")),
        // The whole reader has the words for a field that is misspelt or misplaced.
        None => load::load(Some(file), &Default::default())
            .map(|_| None)
            .wrap_err("cannot tell whether this directory has its own cluster"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::message;
    use crate::config::HostPort;

    const OWN: &str = "kind: Cluster\napiVersion: kindrs/v1alpha1\nperDirectory: true\n";

    /// Returns a directory with these files, and `a/b/c` below it.
    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("a/b/c")).unwrap();
        std::fs::write(root.path().join(".git"), "").unwrap();
        files.iter().for_each(|(path, text)| std::fs::write(root.path().join(path), text).unwrap());
        root
    }

    fn found(files: &[(&str, &str)]) -> Result<Option<PathBuf>> {
        let root = tree(files);
        Ok(nearest(&root.path().join("a/b/c"))?.map(|nearest| match nearest {
            Nearest::Own { file, .. } => file.strip_prefix(root.path()).unwrap().to_owned(),
            Nearest::Foreign(file) => panic!("{file:?}"),
        }))
    }

    #[test]
    fn the_nearest_file_that_asks_for_it_counts_within_the_worktree() {
        let plain = OWN.replace("perDirectory: true\n", "");
        let off = OWN.replace("true", "false");
        for other in [&plain, &off, "", "[broken", "- a list"] {
            let files = [("a/kindrs.yaml", OWN), ("a/b/kindrs.yaml", other), (FILE, OWN)];
            assert_eq!(found(&files).unwrap(), Some("a/kindrs.yaml".into()), "{other}");
        }
        assert_eq!(found(&[(FILE, OWN), ("a/.git", "gitdir: elsewhere")]).unwrap(), None);
        let saved_on_windows = format!("\u{feff}{}", OWN.replace('\n', "\r\n"));
        assert!(found(&[(FILE, &saved_on_windows)]).unwrap().is_some());
    }

    #[test]
    fn a_file_that_may_be_meant_is_never_passed_over() {
        for text in [
            OWN.replace("true", "ture"),
            OWN.replace("perDirectory", "perdirectory"),
            format!("{OWN}nodes: ["),
            OWN.replace(": ", ":\u{a0}"),
            OWN.replace("perDirectory", "networking:\n  perDirectory"),
        ] {
            let error = message(&found(&[(FILE, &text)]).unwrap_err());
            assert!(error.contains("kindrs.yaml:"), "{error}");
        }
    }

    #[test]
    fn the_reader_gives_the_same_name_and_free_ports_unless_another_name_is_given() {
        let nodes = "nodes: [{extraPortMappings: [{containerPort: 80, hostPort: 8080}]}]";
        let root = tree(&[(FILE, &format!("{OWN}name: shop\n{nodes}"))]);
        let Some(Nearest::Own { file, cluster }) = nearest(root.path()).unwrap() else { panic!() };
        for (given, is_own) in [(None, true), (Some(&*cluster), true), (Some("other"), false)] {
            let overrides =
                crate::config::Overrides { name: given.map(Into::into), ..Default::default() };
            let spec = load::load(Some(&file), &overrides).unwrap().spec;
            assert_eq!(spec.name.as_str(), given.unwrap_or(&cluster));
            assert_eq!(spec.nodes[0].ports[0].host_port, HostPort::Free);
            assert!(spec.for_clone("copy").unwrap().provenance.unwrap().directory.is_none());
            assert_eq!(spec.provenance.unwrap().directory.is_some(), is_own);
        }
    }
}

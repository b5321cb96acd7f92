//! How a node's files differ from its image's, apart from what each start makes anew.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Node;
use crate::base::error::{Result, WrapErr};
use crate::render::paths::{AGENT, PREPARED};

/// What the engine, an image's entrypoint or kindrs gives each container.
const MADE_ANEW: [&str; 23] = [
    "/.dockerenv",
    "/dev",
    "/proc",
    "/run",
    "/sys",
    "/tmp",
    "/var",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/kindrs",
    "/etc/machine-id",
    "/etc/mtab",
    "/etc/resolv.conf",
    "/etc/resolv.conf.original",
    "/etc/systemd/system.conf.d/proxy-default-environment.conf",
    "/etc/systemd/system/multi-user.target.wants/containerd-fuse-overlayfs.service",
    "/usr/bin/mount",
    "/usr/bin/umount",
    "/usr/lib/modules",
    "/usr/local/lib/kubeadm",
    "/mnt/kindrs-roster",
    AGENT,
    PREPARED,
];

/// Past this many changed entries of a directory, one request for all of it is faster.
const MANY: usize = 16;

#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    /// What was added or changed. A directory that only leads to a change is not among them.
    pub written: BTreeSet<PathBuf>,
    pub removed: BTreeSet<PathBuf>,
    /// A small set of trees that hold all that was written, and none of the mounts.
    pub roots: Vec<String>,
}

impl Node {
    /// Lists the node's changes, even if it is stopped. `skipped` lists the paths to leave out, and
    /// must include its mounts.
    pub async fn changes(&self, skipped: impl IntoIterator<Item = &String>) -> Result<Changes> {
        let listed = self.engine.changes(&self.id).await;
        let listed =
            listed.wrap_err_with(|| format!("cannot tell which files {} has", self.name))?;
        let paths = |list: Vec<String>| list.into_iter().map(PathBuf::from).collect();
        let [changed, added, removed] = listed.map(paths);
        Ok(Changes::new(changed, added, removed, skipped))
    }
}

impl Changes {
    fn new<'a>(
        changed: BTreeSet<PathBuf>,
        added: BTreeSet<PathBuf>,
        mut removed: BTreeSet<PathBuf>,
        mounts: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        let mut skipped: Vec<_> = MADE_ANEW.map(PathBuf::from).into();
        for mount in mounts {
            // The engine lists real paths, and these directories are links into /usr.
            let is_link =
                ["/bin", "/sbin", "/lib", "/lib64"].map(|it| Path::new(mount).starts_with(it));
            skipped.extend(is_link.contains(&true).then(|| format!("/usr{mount}").into()));
            skipped.push(mount.into());
        }
        let leads_to_skipped = |path: &Path| skipped.iter().any(|it| it.starts_with(path));
        let is_own = |path: &PathBuf| {
            !is_generated(path)
                && !leads_to_skipped(path)
                && !skipped.iter().any(|it| path.starts_with(it))
        };
        let all = changed.iter().chain(&added).chain(&removed);
        let parents: BTreeSet<_> =
            all.filter_map(|path| path.parent().map(Path::to_owned)).collect();
        let leaves = changed.into_iter().filter(|path| !parents.contains(path));
        let written: BTreeSet<_> = leaves.chain(added).filter(is_own).collect();
        removed.retain(is_own);

        let mut by_parent = BTreeMap::<_, Vec<&Path>>::new();
        for path in &written {
            let parent = path.parent().filter(|parent| !written.contains(*parent));
            parent.into_iter().for_each(|parent| by_parent.entry(parent).or_default().push(path));
        }
        let mut roots = BTreeSet::new();
        for (parent, paths) in by_parent {
            let is_whole = paths.len() > MANY && !leads_to_skipped(parent);
            roots.extend(if is_whole { vec![parent] } else { paths });
        }
        let is_top = |root: &&&Path| !root.ancestors().skip(1).any(|above| roots.contains(above));
        let roots = roots.iter().filter(is_top).map(|root| root.display().to_string()).collect();
        Self { written, removed, roots }
    }
}

/// Returns whether a container gets this path from elsewhere than its predecessor.
pub fn is_made_anew(path: &Path) -> bool {
    is_generated(path) || MADE_ANEW.iter().any(|it| *it != "/var" && path.starts_with(it))
}

/// Returns whether the path is one of kindrs's units, or a link by which an official entrypoint
/// chooses iptables' back end.
fn is_generated(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    (path.starts_with("/etc/systemd") && name.contains("kindrs"))
        || (path.starts_with("/etc/alternatives")
            && name.starts_with("ip")
            && name.contains("tables"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(text: &str) -> BTreeSet<PathBuf> {
        text.split_whitespace().map(PathBuf::from).collect()
    }

    #[test]
    fn only_what_the_node_itself_holds_counts() {
        let changes = Changes::new(
            paths("/etc /etc/passwd /etc/machine-id /etc/systemd /usr /usr/lib /usr/bin /root"),
            paths(
                "/etc/systemd/kindrs-node.service /etc/systemd/mine /usr/lib/firmware
                /data /data/host /data/mine /data/mine/file /root/note",
            ),
            paths("/usr/bin/curl"),
            &["/data/host".to_owned(), "/lib/firmware".to_owned()],
        );
        let roots = ["/data/mine", "/etc/passwd", "/etc/systemd/mine", "/root/note"];
        assert_eq!(changes.roots, roots);
        assert_eq!(changes.written, paths(&(roots.join(" ") + " /data/mine/file")));
        assert_eq!(changes.removed, paths("/usr/bin/curl"));
    }

    #[test]
    fn many_files_of_a_directory_come_in_one_request_unless_it_holds_a_mount() {
        let roots = |mounts: &[String]| {
            let added = (0..=MANY).map(|number| format!("/opt/{number}").into()).collect();
            Changes::new(paths("/opt"), added, paths(""), mounts).roots
        };
        assert_eq!(roots(&[]), ["/opt"]);
        assert_eq!(roots(&["/opt/host".to_owned()]).len(), MANY + 1);
    }
}

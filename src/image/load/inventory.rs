//! The images that a node's containerd has names for.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use crate::base::error::{Result, all_ok};
use crate::base::script::script;
use crate::node::{Command, Node};

/// The label on a name that the user has loaded. It lasts as long as the name does, also in
/// snapshots.
pub const LOADED: &str = "io.kindrs.loaded";
/// What the names of a cluster's own images begin with. Some of them can be pulled from nowhere.
const SYSTEM: [&str; 10] = [
    "docker.io/kindest/",
    "docker.io/kindrs/",
    "kindrs.local/",
    "registry.k8s.io/coredns/",
    "registry.k8s.io/etcd:",
    "registry.k8s.io/kube-apiserver",
    "registry.k8s.io/kube-controller-manager",
    "registry.k8s.io/kube-proxy",
    "registry.k8s.io/kube-scheduler",
    "registry.k8s.io/pause:",
];

/// The set of nodes that an image was loaded into.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// The whole cluster, so nodes that are added later get the image too.
    Cluster,
    SomeNodes,
}

impl Scope {
    fn label(self) -> String {
        format!("{LOADED}={}", if self == Self::Cluster { "cluster" } else { "nodes" })
    }
}

#[derive(Debug, PartialEq)]
pub struct Record {
    /// The digest of the image's manifest or index.
    pub digest: String,
    /// The size as ctr prints it.
    pub size: String,
    pub loaded: Option<Scope>,
}

/// A node's images by name. An image's ID and its repository digests are names too.
#[derive(Debug, Default)]
pub struct Inventory(BTreeMap<String, Record>);

pub(super) fn ctr<const N: usize>(node: &Node, args: [&str; N]) -> Command {
    node.command(["ctr", "--namespace=k8s.io"]).args(args)
}

pub fn is_system(name: &str) -> bool {
    SYSTEM.iter().any(|prefix| name.starts_with(prefix))
}

fn is_tag(name: &str) -> bool {
    !name.starts_with("sha256:") && !name.contains('@')
}

/// Records on the nodes that the user has loaded these names.
pub async fn mark(nodes: &[Node], names: &BTreeSet<String>, scope: Scope) -> Result<()> {
    let label =
        |node: &Node| node.command(script!("label-images")).args([scope.label()]).args(names).run();
    all_ok(join_all(nodes.iter().map(label)).await)
}

/// Removes the images that a load has replaced. containerd keeps their layers while a container has them.
pub async fn free_replaced(node: &Node, before: &Inventory) -> Result<()> {
    let now = Inventory::read(node).await?;
    let replaced = now.replaced_since(before);
    if replaced.is_empty() {
        return Ok(());
    }
    ctr(node, ["images", "remove"]).args(replaced).run().await.map(drop)
}

impl Inventory {
    pub async fn read(node: &Node) -> Result<Self> {
        Ok(Self::parse(&ctr(node, ["images", "list"]).run().await?))
    }

    pub fn parse(list: &str) -> Self {
        let record = |row: &str| {
            let words: Vec<_> = row.split_whitespace().collect();
            let [name, _, digest, size @ .., _, labels] = &words[..] else { return None };
            let has = |scope: &Scope| labels.split(',').any(|label| label == scope.label());
            let loaded = [Scope::Cluster, Scope::SomeNodes].into_iter().find(has);
            Some((
                (*name).to_owned(),
                Record { digest: (*digest).to_owned(), size: size.join(" "), loaded },
            ))
        };
        Self(list.lines().filter(|row| !row.starts_with("REF ")).filter_map(record).collect())
    }

    pub fn get(&self, name: &str) -> Option<&Record> {
        self.0.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &Record)> {
        self.0.iter().map(|(name, record)| (name.as_str(), record))
    }

    /// Returns the names that people use.
    pub fn tags(&self) -> impl Iterator<Item = (&str, &Record)> {
        self.all().filter(|(name, _)| is_tag(name))
    }

    /// Returns whether the node has both names, and for one image.
    pub fn same(&self, one: &str, other: &str) -> bool {
        self.get(one).zip(self.get(other)).is_some_and(|(one, other)| one.digest == other.digest)
    }

    /// Returns the ID and the repository digests of the image with this name.
    pub fn digest_names<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.all()
            .map(|(other, _)| other)
            .filter(move |other| !is_tag(other) && self.same(name, other))
    }

    pub fn id<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.digest_names(name).find(|name| name.starts_with("sha256:"))
    }

    /// Returns the IDs and digests of the images that were loaded `before`, and have lost every name
    /// that the user gave them.
    pub fn replaced_since(&self, before: &Self) -> BTreeSet<&str> {
        let is_named = |digest: &str| {
            self.all()
                .any(|(name, it)| it.digest == digest && (is_tag(name) || it.loaded.is_some()))
        };
        let was_loaded =
            |digest: &str| before.tags().any(|(_, it)| it.digest == digest && it.loaded.is_some());
        let replaced = self.all().filter(|(_, it)| was_loaded(&it.digest) && !is_named(&it.digest));
        replaced.map(|(name, _)| name).collect()
    }

    /// Returns these names, and the IDs and digests of the images that have no other tag.
    pub fn doomed_with<'a>(&'a self, names: &'a [String]) -> BTreeSet<&'a str> {
        let stays = |name: &str| {
            self.tags()
                .any(|(other, _)| self.same(name, other) && names.iter().all(|name| name != other))
        };
        let own = names.iter().map(String::as_str).filter(|name| self.get(name).is_some());
        own.clone()
            .filter(|name| !stays(name))
            .flat_map(|name| self.digest_names(name))
            .chain(own)
            .collect()
    }
}

/// Returns the images of the node's running containers, by the names that those were made from.
pub async fn in_use(node: &Node) -> Result<Vec<String>> {
    let (containers, tasks) = tokio::try_join!(
        ctr(node, ["containers", "list"]).run(),
        ctr(node, ["tasks", "list", "--quiet"]).run()
    )?;
    let image = |row: &str| {
        let mut words = row.split_whitespace();
        words.next().filter(|id| tasks.lines().any(|task| task == *id))?;
        words.next().map(str::to_owned)
    };
    Ok(containers.lines().filter_map(image).collect())
}

pub async fn remove(node: &Node, names: BTreeSet<&str>) -> Result<()> {
    ctr(node, ["images", "remove", "--sync"]).args(names).run().await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "REF TYPE DIGEST SIZE PLATFORMS LABELS
app:1 m sha256:a 1.5 MiB linux/amd64 io.cri-containerd.image=managed,io.kindrs.loaded=cluster
app:2 m sha256:a 1.5 MiB linux/amd64 io.kindrs.loaded=nodes
app@sha256:a m sha256:a 1.5 MiB linux/amd64 -
sha256:1 m sha256:a 1.5 MiB linux/amd64 -
other:1 m sha256:b - - -
";

    #[test]
    fn tags_have_their_sizes_scopes_and_ids() {
        let inventory = Inventory::parse(LIST);
        let tags: Vec<_> = inventory
            .tags()
            .map(|(name, it)| (name, &*it.size, it.loaded, inventory.id(name)))
            .collect();
        assert_eq!(
            tags,
            [
                ("app:1", "1.5 MiB", Some(Scope::Cluster), Some("sha256:1")),
                ("app:2", "1.5 MiB", Some(Scope::SomeNodes), Some("sha256:1")),
                ("other:1", "-", None, None),
            ]
        );
    }

    #[test]
    fn a_loaded_image_is_replaced_once_it_has_lost_every_tag() {
        let replaced = |before: &str, moved: &[&str]| {
            let shift = |list: String, name| {
                list.replace(&format!("{name} m sha256:a"), &format!("{name} m sha256:c"))
            };
            let now = Inventory::parse(&moved.iter().fold(before.to_owned(), shift));
            Vec::from_iter(now.replaced_since(&Inventory::parse(before))).join(" ")
        };
        assert_eq!(replaced(LIST, &["app:1"]), "");
        assert_eq!(replaced(LIST, &["app:1", "app:2"]), "app@sha256:a sha256:1");
        assert_eq!(replaced(&LIST.replace(LOADED, "pulled"), &["app:1", "app:2"]), "");
        let by_digest = LIST.replacen("amd64 -", "amd64 io.kindrs.loaded=cluster", 1);
        assert_eq!(replaced(&by_digest, &["app:1", "app:2"]), "");
    }

    #[test]
    fn an_image_goes_only_with_its_last_tag() {
        let doomed = |names: &[&str]| {
            let names: Vec<_> = names.iter().map(ToString::to_string).collect();
            Vec::from_iter(Inventory::parse(LIST).doomed_with(&names)).join(" ")
        };
        assert_eq!(doomed(&["app:1", "absent:1"]), "app:1");
        assert_eq!(doomed(&["app:1", "app:2"]), "app:1 app:2 app@sha256:a sha256:1");
    }
}

//! Which directories of nodes a baseline copies, and which a reset restores or removes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use super::key::Key;
use super::object::{Object, SPEC};
use super::pods;
use super::record::Record;
use crate::render::paths::{BASELINES, SHARED};
use crate::render::volumes::{Directory, LOCAL};

/// A volume at, above or below one of these is the node's own files, and no data to be reset.
const SYSTEM: [&str; 18] = [
    "/bin",
    "/dev",
    "/etc",
    "/kind",
    "/lib",
    "/lib64",
    "/opt/cni",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr",
    "/var/lib/containerd",
    "/var/lib/etcd",
    "/var/lib/kubelet",
    "/var/log",
    "/var/run",
    BASELINES,
];

/// What a node reports.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub node: String,
    /// Where the node has the host's files.
    pub mounts: Vec<String>,
    /// The nanoseconds since 1970.
    pub now: u64,
    /// The baselines of which it has copies, each with the volumes that differ from those.
    pub baselines: BTreeMap<String, BTreeSet<String>>,
    /// The directories that a provisioner has made.
    pub directories: BTreeSet<String>,
    /// The UIDs of the pods that have processes.
    pub pods: BTreeSet<String>,
}

/// The paths of volumes, by node.
pub type Volumes = BTreeMap<String, BTreeSet<String>>;

impl Survey {
    fn overlaps_host(&self, path: &str) -> bool {
        self.mounts.iter().any(|mount| overlap(mount, path))
    }

    /// A provisioner's directory is the cluster's data wherever it is. Other files of the host are not.
    fn may_change(&self, path: &str) -> bool {
        let is_plain = path.starts_with('/')
            && Path::new(path).components().all(|part| part != Component::ParentDir);
        let holds_others = [LOCAL, SHARED].iter().any(|root| Path::new(root).starts_with(path));
        let holds_mount = self.mounts.iter().any(|mount| Path::new(mount).starts_with(path));
        match path.parse::<Directory>() {
            Ok(directory) if directory.path() == path => !holds_mount,
            _ => {
                is_plain
                    && !holds_others
                    && !self.overlaps_host(path)
                    && !SYSTEM.iter().any(|own| overlap(own, path))
            }
        }
    }
}

fn overlap(one: &str, other: &str) -> bool {
    Path::new(one).starts_with(other) || Path::new(other).starts_with(one)
}

/// Returns the directory of a PersistentVolume of the type `hostPath` or `local`.
pub(super) fn path_of(volume: Object<'_>) -> Option<&str> {
    let mut paths = [3, 20].into_iter().flat_map(|source| volume.texts(&[SPEC, 2, source, 1]));
    paths.next().map(|path| path.trim_end_matches('/'))
}

/// Gives each node the paths that it has to see to. Every node has the shared volume, so one does.
pub(super) fn by_node(surveys: &[Survey], paths: impl Fn(&Survey) -> Vec<String>) -> Volumes {
    let of_node = |(index, survey): (usize, &Survey)| {
        let is_own = |path: &String| {
            survey.may_change(path) && (index == 0 || !Path::new(path).starts_with(SHARED))
        };
        let own: BTreeSet<_> = paths(survey).into_iter().filter(is_own).collect();
        (!own.is_empty()).then(|| (survey.node.clone(), own))
    };
    surveys.iter().enumerate().filter_map(of_node).collect()
}

fn parsed<'a>(
    objects: impl Iterator<Item = (&'a String, &'a Vec<u8>)>,
    resource: &str,
) -> impl Iterator<Item = (&'a String, Object<'a>)> {
    let chosen = objects.filter(move |(key, _)| Key::parse(key).built_in() == resource);
    chosen.filter_map(|(key, value)| Some((key, Object::parse(value)?)))
}

/// Returns the pods that use these volumes.
pub(super) fn users<'a>(
    objects: impl Iterator<Item = (&'a String, &'a Vec<u8>)> + Clone,
    volumes: &Volumes,
) -> Vec<(&'a String, Object<'a>)> {
    let is_among = |path: &str| volumes.values().flatten().any(|other| overlap(path, other));
    let chosen = parsed(objects.clone(), "persistentvolumes")
        .filter(|(_, volume)| path_of(*volume).is_some_and(is_among));
    let claim = |(_, volume): (_, Object<'_>)| {
        format!("{}/{}", volume.text(&[SPEC, 4, 2]), volume.text(&[SPEC, 4, 3]))
    };
    let claims: BTreeSet<_> = chosen.map(claim).collect();
    let uses_one = |(key, pod): &(&String, Object<'_>)| {
        !pods::has_ended(*pod)
            && pods::claims(Key::parse(key), *pod).iter().any(|own| claims.contains(own))
    };
    parsed(objects, "pods").filter(uses_one).collect()
}

/// Returns the volumes that nodes copy if they have them, and the UIDs of the pods that wait meanwhile.
pub fn to_copy(objects: &BTreeMap<String, Vec<u8>>, surveys: &[Survey]) -> (Volumes, Vec<String>) {
    let paths =
        parsed(objects.iter(), "persistentvolumes").filter_map(|(_, volume)| path_of(volume));
    let paths: Vec<_> = paths.map(String::from).collect();
    let volumes = by_node(surveys, |_| paths.clone());
    let held =
        users(objects.iter(), &volumes).iter().map(|(_, pod)| pod.uid().to_owned()).collect();
    (volumes, held)
}

/// Returns the directories that may be new. `touched` are those of the volumes that are new or changed.
pub(super) fn to_remove(record: &Record, surveys: &[Survey], touched: &[String]) -> Volumes {
    by_node(surveys, |survey| {
        let known = record.nodes.get(&survey.node).cloned().unwrap_or_default();
        // A directory of the host may serve other clusters too.
        let listed = survey.directories.iter().filter(|path| !survey.overlaps_host(path));
        let is_new =
            |path: &&String| !known.directories.contains(*path) && !known.copied.contains(*path);
        let is_here = |path: &&String| {
            path.parse::<Directory>().is_err() || survey.directories.contains(*path)
        };
        listed.chain(touched.iter().filter(is_here)).filter(is_new).cloned().collect()
    })
}

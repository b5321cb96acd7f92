//! What a reset has to know of pods.

use std::collections::{BTreeMap, BTreeSet};

use regex::bytes::{Captures, Regex};

use super::key::Key;
use super::object::{METADATA, Object, SPEC, STATUS, name_of};
use crate::base::error::Result;
use crate::base::protobuf::{self, encode};
use crate::plan::available::{Kind, Subject};

pub(super) const NODE_NAME: u64 = 10;
const CONTAINERS: [u64; 2] = [2, 20];
const QOS_CLASS: u64 = 9;

/// The beginnings of the paths of the pods that kindrs has installed.
const ADDONS: [&str; 6] = [
    "kube-system/coredns-",
    "kube-system/kindnet-",
    "kube-system/kube-proxy-",
    "kube-system/metrics-server-",
    "kube-system/traefik-",
    "local-path-storage/",
];

pub(super) fn is_addon(key: Key<'_>) -> bool {
    ADDONS.iter().any(|start| key.path.starts_with(start))
}

/// Returns whether a kubelet has made this pod, to stand for a static one.
pub(super) fn is_mirror(pod: Object<'_>) -> bool {
    pod.annotation("kubernetes.io/config.mirror").is_some()
}

pub(super) fn has_ended(pod: Object<'_>) -> bool {
    ["Succeeded", "Failed"].contains(&pod.text(&[STATUS, 1]))
}

pub(super) fn is_ready(pod: Object<'_>) -> bool {
    let conditions = pod.all(&[STATUS, 2]);
    conditions.iter().any(|one| name_of(one) == "Ready" && protobuf::text(one, &[2]) == "True")
}

pub(super) fn has_host_ports(pod: Object<'_>) -> bool {
    let mut ports = CONTAINERS.iter().flat_map(|list| pod.all(&[SPEC, *list, 6]));
    ports.any(|port| protobuf::integer(port, 2) > 0)
}

/// Returns how often its containers have restarted.
pub(super) fn restarts(pod: Object<'_>) -> u64 {
    pod.all(&[STATUS, 8]).iter().map(|status| protobuf::integer(status, 5)).sum()
}

/// Returns the value for a pod that has to start anew. One that had ended stays so.
pub(super) fn unstarted(pod: Object<'_>) -> Vec<u8> {
    let class = protobuf::select(pod.part(STATUS), QOS_CLASS, |_| true);
    let pending = [encode(1, b"Pending"), class].concat();
    let status = if has_ended(pod) { pod.part(STATUS) } else { &pending };
    pod.with(pod.part(METADATA), pod.part(SPEC), status)
}

fn keys(
    namespace: &str,
    pod: Object<'_>,
    resource: &str,
    paths: &[&[u64]],
    below: &[u64],
) -> Vec<String> {
    let names = paths.iter().flat_map(|path| pod.texts(&[below, path].concat()));
    names.map(|name| Key::of(resource, &format!("{namespace}/{name}"))).collect()
}

/// Returns the keys of the ConfigMaps and Secrets that the pod has as files.
pub(super) fn mounted(namespace: &str, pod: Object<'_>) -> Vec<String> {
    let volumes = &[SPEC, 1, 2];
    let maps = keys(namespace, pod, "configmaps", &[&[19, 1, 1], &[26, 1, 3, 1, 1]], volumes);
    [maps, keys(namespace, pod, "secrets", &[&[6, 1], &[26, 1, 1, 1, 1]], volumes)].concat()
}

/// Returns the keys of the ConfigMaps and Secrets that the pod's containers read as they start.
pub(super) fn in_environment(namespace: &str, pod: Object<'_>) -> Vec<String> {
    let of = |list| {
        let maps =
            keys(namespace, pod, "configmaps", &[&[7, 3, 3, 1, 1], &[19, 2, 1, 1]], &[SPEC, list]);
        [maps, keys(namespace, pod, "secrets", &[&[7, 3, 4, 1, 1], &[19, 3, 1, 1]], &[SPEC, list])]
            .concat()
    };
    CONTAINERS.map(of).concat()
}

/// Returns the pod's claims, each as its namespace, a slash and its name.
pub(super) fn claims(key: Key<'_>, pod: Object<'_>) -> Vec<String> {
    let claim = |volume: &[u8]| match protobuf::text(volume, &[2, 10, 1]) {
        // An ephemeral volume's claim is named after the pod.
        "" => protobuf::find(volume, &[2, 29])
            .first()
            .map(|_| format!("{}-{}", key.path, name_of(volume))),
        name => Some(format!("{}/{name}", key.namespace())),
    };
    pod.all(&[SPEC, 1]).into_iter().filter_map(claim).collect()
}

/// Returns what has to work after a reset: the workloads whose pods were all ready, and other ready pods.
pub fn awaited(objects: &BTreeMap<String, Vec<u8>>) -> Vec<Subject> {
    let mut workloads = BTreeMap::<_, Vec<_>>::new();
    for (key, value) in objects {
        let key = Key::parse(key);
        let Some(pod) = Object::parse(value).filter(|_| key.built_in() == "pods") else { continue };
        let subject = |kind, name: &str| Subject {
            kind,
            namespace: Some(key.namespace().into()),
            name: name.into(),
        };
        let hash = pod.label("pod-template-hash");
        let workload = match pod.controller().map(|owner| (owner.kind, owner.name)) {
            _ if has_ended(pod) => continue,
            Some(("Job", _)) => continue,
            Some(("ReplicaSet", name)) => {
                match hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-')) {
                    Some(deployment) => subject(Kind::Deployment, deployment),
                    None => subject(Kind::ReplicaSet, name),
                }
            }
            Some(("StatefulSet", name)) => subject(Kind::StatefulSet, name),
            Some(("DaemonSet", name)) => subject(Kind::DaemonSet, name),
            _ => subject(Kind::Pod, key.name()),
        };
        // A new cluster is usable before all of its add-ons' pods are ready.
        let works = is_ready(pod) || (is_addon(key) && !pod.text(&[SPEC, NODE_NAME]).is_empty());
        workloads.entry(workload).or_default().push(works.then(|| subject(Kind::Pod, key.name())));
    }
    let chosen = |(workload, pods): (Subject, Vec<Option<Subject>>)| match pods.contains(&None) {
        true => pods.into_iter().flatten().collect(),
        false => vec![workload],
    };
    workloads.into_iter().flat_map(chosen).collect()
}

/// Gives these pods other UIDs, as a kubelet runs none twice. Returns the objects that this changes: the
/// pods, and whatever names them.
pub fn with_new_uids(
    objects: BTreeMap<String, Vec<u8>>,
    pods: &BTreeSet<String>,
    fresh: impl Fn() -> String,
) -> Result<Vec<(String, Vec<u8>)>> {
    let old =
        pods.iter().filter_map(|key| Some(Object::parse(objects.get(key)?)?.uid().to_owned()));
    // Bytes can be swapped inside a message only for as many others.
    let pairs = old.map(|old| (old, fresh())).filter(|(old, new)| old.len() == new.len());
    let uids: BTreeMap<_, _> = pairs.map(|(old, new)| (old.into_bytes(), new)).collect();
    let any_uid = Regex::new("[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")?;
    let swap =
        |found: &Captures<'_>| uids.get(&found[0]).map_or(&found[0], |new| new.as_bytes()).to_vec();
    let changed = |(key, value): (String, Vec<u8>)| {
        let new = any_uid.replace_all(&value, swap);
        (*new != *value).then(|| (key, new.into_owned()))
    };
    Ok(objects.into_iter().filter_map(changed).collect())
}

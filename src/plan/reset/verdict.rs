//! What becomes of one object. Most go back byte for byte. Some also say what runs now, and keep that part.

use std::collections::{BTreeMap, BTreeSet};

use super::key::Key;
use super::object::{
    ANNOTATIONS, GENERATION, MANAGED_FIELDS, METADATA, Object, SPEC, STATUS, mix, name_of,
};
use super::pods;
use crate::base::error::{Hint, Result, eyre};
use crate::base::protobuf::{self, encode_number, replace};

/// The resources whose status a built-in controller works out from what runs now.
pub(super) const WORKLOADS: [&str; 9] = [
    "deployments",
    "replicasets",
    "statefulsets",
    "daemonsets",
    "replicationcontrollers",
    "cronjobs",
    "horizontalpodautoscalers",
    "poddisruptionbudgets",
    "resourcequotas",
];

/// The resources that a reset has to read, and not only copy.
const READ: [&str; 6] =
    ["pods", "nodes", "leases", "endpoints", "endpointslices", "persistentvolumes"];

/// The beginnings of the keys that say only who runs now, and at which address.
const RUNTIME_STATE: [&str; 10] = [
    "/registry/masterleases/",
    "/registry/peerserverleases/",
    "/registry/leases/kube-system/apiserver-",
    "/registry/leases/kube-system/kube-controller-manager",
    "/registry/leases/kube-system/kube-scheduler",
    "/registry/crd.projectcalico.org/ipam",
    "/registry/crd.projectcalico.org/blockaffinities/",
    "/registry/cilium.io/ciliumendpoints/",
    "/registry/cilium.io/ciliumidentities/",
    "/registry/cilium.io/ciliumnodes/",
];

/// The beginnings of the annotations in which network add-ons note a pod's address.
const POD_ADDRESSES: [&str; 3] = ["cni.projectcalico.org/", "k8s.v1.cni.cncf.io/", "k8s.ovn.org/"];

/// The name under which the agent writes what follows from other objects.
pub const AGENT_MANAGER: &str = "kindrs-agent";
const SYSTEM_MANAGERS: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", AGENT_MANAGER];

const KUBELETS_CONDITIONS: [&str; 5] =
    ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Keep,
    Put(Vec<u8>),
    Delete,
    /// The pod has to be made anew.
    Restart,
}

/// Returns whether a reset neither copies nor changes this key. `is_saved` says what the baseline has.
pub fn is_left_alone(key: &str, is_saved: impl Fn(&str) -> bool) -> bool {
    let node = key.strip_prefix("/registry/leases/kube-node-lease/");
    RUNTIME_STATE.iter().any(|start| key.starts_with(start))
        || node.is_some_and(|node| is_saved(&Key::of("nodes", node)))
}

/// Refuses a cluster whose objects a reset could not judge.
pub fn check_readable(objects: &BTreeMap<String, Vec<u8>>) -> Result<()> {
    if !objects.contains_key(&Key::of("namespaces", "kube-system")) {
        return Err(eyre!("its objects are not below /registry in etcd")
            .hint("create it without `etcd-prefix`"));
    }
    let resource = |key| Key::parse(key).built_in();
    match objects
        .iter()
        .find(|(key, value)| READ.contains(&resource(key)) && Object::parse(value).is_none())
    {
        Some((key, _)) => Err(eyre!("its {} are encrypted at rest", resource(key))
            .hint(format!("encrypt any resources but {}", READ.join(", ")))),
        None => Ok(()),
    }
}

/// Returns the test for the objects that a baseline copies. The others follow from those, or will go by
/// themselves.
pub fn belongs_in_baseline(
    objects: &BTreeMap<String, Vec<u8>>,
) -> impl Fn(&str, &[u8]) -> bool + use<> {
    let jobs = objects.iter().filter(|(key, _)| Key::parse(key).built_in() == "jobs");
    let has_ttl = |job: &Object<'_>| !protobuf::select(job.part(SPEC), 8, |_| true).is_empty();
    let expiring = jobs.filter_map(|(_, value)| Object::parse(value)).filter(has_ttl);
    let expiring: BTreeSet<_> = expiring.map(|job| job.uid().to_owned()).collect();
    move |key, value| {
        let key = Key::parse(key);
        let is_token =
            key.built_in() == "secrets" && key.path.starts_with("kube-system/bootstrap-token-");
        let is_passing = |object: Object<'_>| {
            object.is_being_deleted()
                || pods::is_mirror(object)
                || service_of(key, object).is_some()
                || expiring.contains(object.uid())
                || object.controller().is_some_and(|owner| expiring.contains(owner.uid))
        };
        !is_token && !Object::parse(value).is_some_and(is_passing)
    }
}

/// Returns whether only Kubernetes itself has written to an object since it was `saved`.
pub fn is_systems_work(saved: Option<&[u8]>, live: &[u8]) -> bool {
    let path = [METADATA, MANAGED_FIELDS];
    let earlier = saved.and_then(Object::parse).map(|saved| saved.all(&path)).unwrap_or_default();
    let is_known =
        |entry: &&[u8]| earlier.contains(entry) || SYSTEM_MANAGERS.contains(&name_of(entry));
    Object::parse(live).is_some_and(|live| live.all(&path).iter().all(is_known))
}

/// Returns the key of the Service for which Kubernetes lists pods in this object.
fn service_of(key: Key<'_>, object: Object<'_>) -> Option<String> {
    let name = match key.built_in() {
        "endpoints" => key.name(),
        "endpointslices" => object.label("kubernetes.io/service-name")?,
        _ => return None,
    };
    let mut managers = object.texts(&[METADATA, MANAGED_FIELDS, 1]);
    let is_derived = managers.all(|name| SYSTEM_MANAGERS.contains(&name));
    is_derived.then(|| Key::of("services", &format!("{}/{name}", key.namespace())))
}

pub(super) fn of_new(key: Key<'_>, live: &[u8], is_saved: impl Fn(&str) -> bool) -> Verdict {
    let follows = |object| {
        pods::is_mirror(object) || service_of(key, object).is_some_and(|key| is_saved(&key))
    };
    if Object::parse(live).is_some_and(follows) { Verdict::Keep } else { Verdict::Delete }
}

/// Judges an object that the baseline and the cluster both have.
pub(super) fn of_changed(key: Key<'_>, saved_value: &[u8], live_value: &[u8]) -> Verdict {
    if saved_value == live_value {
        return Verdict::Keep;
    }
    let resource = key.built_in();
    let both = Object::parse(saved_value).zip(Object::parse(live_value));
    let Some((saved, live)) = both.filter(|(saved, live)| saved.uid() == live.uid()) else {
        return if resource == "pods" {
            Verdict::Restart
        } else {
            Verdict::Put(saved_value.into())
        };
    };
    let merge: fn(Object<'_>, Object<'_>) -> [Vec<u8>; 3] = match resource {
        "pods" if live.is_being_deleted() || placed(saved, live) != live.part(SPEC) => {
            return Verdict::Restart;
        }
        "pods" => pod,
        "nodes" => node,
        "leases" => lease,
        _ if WORKLOADS.contains(&resource) => workload,
        _ => return Verdict::Put(saved_value.into()),
    };
    // The record of managers changes with every status.
    let compared = |[metadata, spec, status]: [Vec<u8>; 3]| {
        [replace(&metadata, MANAGED_FIELDS, &[]), spec, status]
    };
    let wanted = merge(saved, live);
    if compared(wanted.clone()) == compared(merge(live, live)) {
        return Verdict::Keep;
    }
    let [metadata, spec, status] = wanted;
    Verdict::Put(saved.with(&metadata, &spec, &status))
}

/// Returns the saved pod's spec, on the node that it has got since if it had none.
fn placed(saved: Object<'_>, live: Object<'_>) -> Vec<u8> {
    match saved.text(&[SPEC, pods::NODE_NAME]) {
        "" => mix(saved.part(SPEC), live.part(SPEC), pods::NODE_NAME, |_| true),
        _ => saved.part(SPEC).into(),
    }
}

fn pod(saved: Object<'_>, live: Object<'_>) -> [Vec<u8>; 3] {
    let metadata = with_generation(saved, live, 0);
    let is_address = |key: &str| POD_ADDRESSES.iter().any(|start| key.starts_with(start));
    let metadata = mix(&metadata, live.part(METADATA), ANNOTATIONS, is_address);
    [metadata, live.part(SPEC).into(), live.part(STATUS).into()]
}

/// The generation goes forward, so that a status says whether its controller has caught up.
fn workload(saved: Object<'_>, live: Object<'_>) -> [Vec<u8>; 3] {
    let metadata = with_generation(saved, live, (saved.part(SPEC) != live.part(SPEC)).into());
    [metadata, saved.part(SPEC).into(), live.part(STATUS).into()]
}

/// Returns the saved metadata, with a generation that is `step` past the live one.
fn with_generation(saved: Object<'_>, live: Object<'_>, step: u64) -> Vec<u8> {
    let generation = protobuf::integer(live.part(METADATA), GENERATION) + step;
    replace(saved.part(METADATA), GENERATION, &encode_number(GENERATION, generation))
}

fn node(saved: Object<'_>, live: Object<'_>) -> [Vec<u8>; 3] {
    let follows_health = |taint: &str| {
        taint.starts_with("node.kubernetes.io/") && !taint.ends_with("/unschedulable")
    };
    let spec = mix(saved.part(SPEC), live.part(SPEC), 5, follows_health);
    // Of the status, only extended resources and other conditions than the kubelet's go back.
    let mut status =
        mix(live.part(STATUS), saved.part(STATUS), 4, |kind| !KUBELETS_CONDITIONS.contains(&kind));
    for amounts in [1, 2] {
        status = mix(&status, saved.part(STATUS), amounts, |resource| resource.contains('/'));
    }
    [saved.part(METADATA).into(), spec, status]
}

/// A lease that has been renewed stays with its holder.
fn lease(saved: Object<'_>, live: Object<'_>) -> [Vec<u8>; 3] {
    let is_renewed = saved.all(&[SPEC, 4]) != live.all(&[SPEC, 4]);
    let spec = if is_renewed { live.part(SPEC) } else { saved.part(SPEC) };
    [saved.part(METADATA).into(), spec.into(), Vec::new()]
}

/// Returns the lease without its holder and its time of renewal, if one of these pods holds it. Its
/// successor would otherwise wait for it to expire.
pub(super) fn released(lease: Object<'_>, pods: &BTreeSet<&str>) -> Option<Vec<u8>> {
    let holder = lease.text(&[SPEC, 1]);
    // Holders are named after their host, often with an ending.
    let is_held = pods.contains(holder.split('_').next()?);
    let spec = replace(&replace(lease.part(SPEC), 1, &[]), 4, &[]);
    is_held.then(|| lease.with(lease.part(METADATA), &spec, &[]))
}

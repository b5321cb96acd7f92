//! Rounds over small, made-up clusters. The e2e tests have real objects.

use std::collections::{BTreeMap, BTreeSet};

use super::round::Pair;
use super::*;
use crate::base::protobuf::{self, encode, encode_number};
use crate::render::stored::{OBJECT, PROTOBUF};

const UID: &str = "11111111-1111-1111-1111-111111111111";
const VOLUME: &str = "/var/local-path-provisioner/pvc-1_a_data";

fn nested(path: &[u64], text: &str) -> Vec<u8> {
    path.iter().rev().fold(text.into(), |inner, number| encode(*number, &inner))
}

fn object(metadata: &[Vec<u8>], spec: &[Vec<u8>], status: &[Vec<u8>]) -> Vec<u8> {
    let metadata = [nested(&[5], UID), metadata.concat()].concat();
    let body = [encode(1, &metadata), encode(2, &spec.concat()), encode(3, &status.concat())];
    [PROTOBUF, &encode(OBJECT, &body.concat())].concat()
}

fn field<'a>(value: &'a [u8], path: &[u64]) -> Vec<&'a [u8]> {
    protobuf::find(&value[PROTOBUF.len()..], &[&[OBJECT], path].concat())
}

type Both = (&'static str, Option<Vec<u8>>, Option<Vec<u8>>);

fn objects(all: Vec<Both>) -> Objects {
    let pair = |(key, saved, live): Both| {
        let revision = live.is_some().into();
        (format!("{REGISTRY}{key}"), Pair { is_suspect: saved != live, saved, live, revision })
    };
    let pairs: BTreeMap<_, _> = all.into_iter().map(pair).collect();
    let saved =
        pairs.iter().filter(|(_, pair)| pair.saved.is_some()).map(|(key, _)| key.clone()).collect();
    Objects { pairs, saved }
}

fn round(all: Vec<Both>, survey: Survey) -> Plan {
    plan(
        &Record::default(),
        &objects(all),
        &[Survey { node: "n".into(), ..survey }],
        &Progress::default(),
    )
}

#[test]
fn only_what_has_changed_since_the_last_reset_is_read() {
    let revisions = |all: &[(&str, u64)]| {
        all.iter().map(|(key, revision)| (format!("{REGISTRY}{key}"), *revision)).collect()
    };
    let live = [
        ("secrets/a/same", 5),
        ("secrets/a/edited", 11),
        ("secrets/a/new", 12),
        ("secrets/a/accepted", 9),
        ("masterleases/a", 13),
        ("leases/kube-node-lease/n", 14),
        ("minions/n", 1),
    ];
    let saved =
        [("secrets/a/same", 6), ("secrets/a/edited", 6), ("secrets/a/gone", 6), ("minions/n", 6)];
    let read = suspects(&revisions(&live), &revisions(&saved), 10).pairs;
    assert_eq!(
        Vec::from_iter(read.keys().map(|key| Key::parse(key).name())),
        ["edited", "gone", "new"]
    );
}

#[test]
fn a_workload_keeps_its_status_and_its_generation_goes_forward() {
    let deployment = |generation, spec, status| {
        Some(object(
            &[encode_number(7, generation)],
            &[nested(&[1], spec)],
            &[nested(&[1], status)],
        ))
    };
    let after = |live| {
        round(vec![("deployments/a/b", deployment(1, "one", "then"), live)], Survey::default())
    };
    assert_eq!(after(deployment(3, "one", "now")), Plan::default());
    assert_eq!(after(deployment(3, "five", "now")).writes[0].value, deployment(4, "one", "now"));
    assert_eq!(after(None).writes[0].value, deployment(1, "one", "then"));
}

#[test]
fn a_node_loses_the_tests_taints_and_keeps_those_of_its_health() {
    let node = |taints: &[&str]| {
        Some(object(&[], &Vec::from_iter(taints.iter().map(|key| nested(&[5, 1], key))), &[]))
    };
    let live =
        node(&["test", "node.kubernetes.io/unreachable", "node.kubernetes.io/unschedulable"]);
    let plan = round(vec![("minions/n", node(&["own"]), live)], Survey::default());
    assert_eq!(plan.writes[0].value, node(&["own", "node.kubernetes.io/unreachable"]));
}

#[test]
fn a_pod_restarts_if_it_has_a_changed_volume_or_config_and_frees_its_lease() {
    let pod = |volume: Vec<u8>| Some(object(&[], &[volume], &[nested(&[1], "Running")]));
    let same = |key, value: Option<Vec<u8>>| (key, value.clone(), value);
    let claim = encode(4, &[nested(&[2], "a"), nested(&[3], "data")].concat());
    let all = vec![
        same("pods/a/db", pod(nested(&[1, 2, 10, 1], "data"))),
        same("pods/a/reader", pod(nested(&[1, 2, 19, 1, 1], "settings"))),
        same("pods/b/reader-elsewhere", pod(nested(&[1, 2, 19, 1, 1], "settings"))),
        same(
            "persistentvolumes/pvc-1",
            Some(object(&[], &[nested(&[2, 20, 1], VOLUME), claim], &[])),
        ),
        same("leases/a/leader", Some(object(&[], &[nested(&[1], "db_1234")], &[]))),
        ("configmaps/a/settings", Some(b"k8s:enc:then".into()), Some(b"k8s:enc:now".into())),
    ];
    let plan = round(
        all,
        Survey { baselines: [(String::new(), [VOLUME.into()].into())].into(), ..Survey::default() },
    );
    let volume = format!("revert the volume {VOLUME} on n");
    assert_eq!(
        plan.differences(),
        [
            "restart pods a/db",
            "restart pods a/reader",
            "revert configmaps a/settings",
            "revert leases a/leader",
            &volume
        ]
    );
    let written = |end: &str| {
        plan.writes.iter().rfind(|write| write.key.ends_with(end)).unwrap().value.as_ref().unwrap()
    };
    assert!(field(written("leader"), &[2, 1]).is_empty());
    assert_eq!(field(written("a/db"), &[3, 1]), [b"Pending"]);
}

#[test]
fn no_file_of_the_host_or_of_the_node_itself_is_removed() {
    let removed = |path: &str| {
        let volume = object(&[], &[nested(&[2, 3, 1], path)], &[]);
        let survey = Survey { mounts: vec!["/data/source".into()], ..Survey::default() };
        round(vec![("persistentvolumes/new", None, Some(volume))], survey).changes_volumes()
    };
    assert!(removed("/mnt/own") && removed("/data/other"));
    for path in [
        "/",
        "/data",
        "/data/source",
        "/data/source/a",
        "/var",
        "/var/lib/etcd/a",
        "/etc/a",
        "/mnt/../etc",
        "a",
        "/var/local-path-shared",
    ] {
        assert!(!removed(path), "{path}");
    }
    let others = Survey {
        mounts: vec!["/var/local-path-provisioner".into()],
        directories: [VOLUME.into()].into(),
        ..Survey::default()
    };
    assert!(!round(Vec::new(), others.clone()).changes_volumes());
    assert!(round(Vec::new(), Survey { mounts: Vec::new(), ..others }).changes_volumes());
}

#[test]
fn a_new_uid_reaches_whatever_names_the_pod() {
    let new = UID.replace('1', "2");
    let all = [
        ("pod", object(&[], &[], &[])),
        ("owned", format!(r#"{{"owner": "{UID}"}}"#).into()),
        ("other", b"{}".into()),
    ];
    let all = all.map(|(key, value)| (key.to_owned(), value)).into();
    let changed = with_new_uids(all, &BTreeSet::from(["pod".to_owned()]), || new.clone()).unwrap();
    assert_eq!(Vec::from_iter(changed.iter().map(|(key, _)| key)), ["owned", "pod"]);
    assert!(changed.iter().all(|(_, value)| String::from_utf8_lossy(value).contains(&new)));
}

/// Clusters with such a record exist, so the fixture never changes.
#[test]
fn a_record_opens_whole_and_names_what_cannot_be_undone() {
    let stored = include_str!("format-1.json");
    let record = Record::parse(stored.as_bytes()).unwrap();
    assert_eq!(
        serde_json::to_value(&record).unwrap(),
        serde_json::from_str::<serde_json::Value>(stored).unwrap()
    );
    assert!(Record::parse(br#"{"format": 2}"#).unwrap_err().to_string().contains("upgrade kindrs"));
    let now = Shape {
        images: [("a".into(), "other".into()), ("c".into(), "1".into())].into(),
        spec: "new".into(),
    };
    assert_eq!(
        record.shape.changes_to(&now),
        ["a was upgraded to another image", "c was added", "b was removed"]
    );
}

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, json};

use super::objects::{COMPLEMENT, Helper, Job, placeholder, typed};
use super::plan::{Claims, Observed, Step};
use crate::plan::volumes::SELECTED_NODE;
use crate::render::volumes::{Directory, PROVISIONED_BY, PROVISIONER, Place, Root};

fn patched<K: serde::Serialize + serde::de::DeserializeOwned>(object: K, patch: Value) -> K {
    let mut object = serde_json::to_value(object).unwrap();
    json_patch::merge(&mut object, &patch);
    serde_json::from_value(object).unwrap()
}

fn class() -> StorageClass {
    let class = json!({
        "metadata": { "name": "standard" },
        "provisioner": "rancher.io/local-path",
        "reclaimPolicy": "Delete",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    serde_json::from_value(class).unwrap()
}

fn claim(patch: Value) -> PersistentVolumeClaim {
    let claim = json!({
        "metadata": {
            "namespace": "shop", "name": "data", "uid": "1",
            "annotations": { SELECTED_NODE: "worker" },
        },
        "spec": {
            "storageClassName": "standard",
            "accessModes": ["ReadWriteOnce"],
            "resources": { "requests": { "storage": "1Gi" } },
        },
    });
    patched(serde_json::from_value(claim).unwrap(), patch)
}

fn place() -> Place {
    let directory = Directory::new(Root::Local, "pvc-1", "shop", "data");
    Place { volume: "pvc-1".into(), node: "worker".into(), directory }
}

fn made(place: &Place, claim: &PersistentVolumeClaim, hostname: &str) -> PersistentVolume {
    let node = json!({ "metadata": { "labels": { "kubernetes.io/hostname": hostname } } });
    typed(&place.volume_for(claim, &class(), &typed(&node).unwrap())).unwrap()
}

fn volume(phase: &str, patch: Value) -> PersistentVolume {
    let volume = made(&place(), &claim(json!({})), "host");
    patched(patched(volume, json!({ "status": { "phase": phase } })), patch)
}

fn helper(job: Job, status: Value) -> Helper {
    let pod = place().helper_pod(job, None, PROVISIONER, "agent").unwrap();
    Helper::view(patched(pod, json!({ "status": status }))).unwrap()
}

fn done(job: Job) -> Helper {
    helper(job, json!({ "phase": "Succeeded" }))
}

/// Returns a local directory by its name, and any other by its path.
fn name(place: &Place) -> String {
    place.directory.path().replace("/var/local-path-provisioner/", "")
}

fn describe(observed: &Observed) -> String {
    let steps = observed.plan().into_iter().map(|step| match step {
        Step::Prepare(_, at, None) => format!("make {} on {}", name(&at), at.node),
        Step::Prepare(_, at, Some(_)) => format!("copy to {} on {}", name(&at), at.node),
        Step::Reserve(name) => format!("reserve {name}"),
        Step::Grow(_, size) => format!("grow to {}", size.0),
        Step::CreateVolume(_, _, at) => format!("create {}", at.volume),
        Step::Reclaim(_, at) => format!("remove {} on {}", name(&at), at.node),
        Step::DeleteVolume(_) => "delete the volume".into(),
        Step::DeleteHelper(helper) => format!("delete {}", helper.place.helper_name(helper.job)),
        Step::Warn(warning) => format!("warn: {}", warning.text),
    });
    steps.collect::<Vec<_>>().join("; ")
}

fn plan(claims: &[PersistentVolumeClaim], volumes: &[PersistentVolume], pods: &[Helper]) -> String {
    plan_for(Claims::All, claims, volumes, pods)
}

fn plan_for(
    duty: Claims,
    claims: &[PersistentVolumeClaim],
    volumes: &[PersistentVolume],
    pods: &[Helper],
) -> String {
    let claims = claims.to_vec();
    let volumes = volumes.to_vec();
    let helpers = pods.to_vec();
    describe(&Observed {
        node: "own".into(),
        duty,
        shares: true,
        classes: vec![class()],
        claims,
        volumes,
        helpers,
    })
}

#[test]
fn a_claim_gets_a_directory_and_then_a_volume() {
    let claims = [claim(json!({}))];
    assert_eq!(plan(&claims, &[], &[]), "make pvc-1_shop_data on worker");
    assert_eq!(plan(&claims, &[], &[helper(Job::Create, json!({}))]), "");
    assert_eq!(plan(&claims, &[], &[done(Job::Create)]), "create pvc-1");
    let volumes = [volume("Pending", json!({}))];
    assert_eq!(plan(&claims, &volumes, &[done(Job::Create)]), "delete create-pvc-1");
    assert_eq!(plan(&claims, &volumes, &[]), "");
}

#[test]
fn a_helper_is_done_once_its_container_has_ended_well() {
    let ended = |code| {
        let container = json!({ "state": { "terminated": { "exitCode": code } } });
        [helper(Job::Create, json!({ "phase": "Pending", "containerStatuses": [container] }))]
    };
    assert_eq!(plan(&[claim(json!({}))], &[], &ended(0)), "create pvc-1");
    assert_eq!(plan(&[claim(json!({}))], &[], &ended(1)), "");
}

#[test]
fn the_volume_fits_its_claim_and_is_tied_to_its_node() {
    let volume = volume("Bound", json!({}));
    assert_eq!(Place::of(&volume), Some(place()));
    let spec = serde_json::to_value(volume.spec).unwrap();
    assert_eq!(spec["claimRef"]["uid"], "1");
    assert_eq!(spec["capacity"]["storage"], "1Gi");
    let term = &spec["nodeAffinity"]["required"]["nodeSelectorTerms"][0];
    assert_eq!(term["matchExpressions"][0]["values"], json!(["host"]));
}

#[test]
fn a_volume_is_local_unless_a_host_path_is_asked_for_and_either_is_reclaimed() {
    assert!(volume("Bound", json!({})).spec.unwrap().local.is_some());
    let claim = claim(json!({ "metadata": { "annotations": { "volumeType": "hostPath" } } }));
    let volume = made(&place(), &claim, "host");
    assert_eq!(Place::of(&volume), Some(place()));
    assert!(volume.spec.unwrap().host_path.is_some());
}

#[test]
fn a_claim_for_many_nodes_is_shared_and_outlives_the_node_that_made_it() {
    let claims = [claim(json!({ "spec": { "accessModes": ["ReadWriteOnce", "ReadWriteMany"] } }))];
    let path = "/var/local-path-shared/pvc-1_shop_data";
    assert_eq!(plan(&claims, &[], &[]), format!("make {path} on own"));
    let place = Place { directory: path.parse().unwrap(), node: "gone".into(), ..place() };
    let volume = made(&place, &claims[0], "gone");
    assert!(!json!(volume.spec).to_string().contains("gone"));
    let released = patched(volume, json!({ "status": { "phase": "Released" } }));
    assert_eq!(plan(&[], &[released], &[]), format!("remove {path} on own"));
}

#[test]
fn claims_that_are_not_ours_to_serve_are_left_alone() {
    for patch in [
        json!({ "metadata": { "annotations": null } }),
        json!({ "metadata": { "deletionTimestamp": "2026-01-01T00:00:00Z" } }),
        json!({ "spec": { "storageClassName": "other" } }),
        json!({ "spec": { "volumeName": "by-hand" } }),
    ] {
        assert_eq!(plan(&[claim(patch.clone())], &[], &[]), "", "{patch}");
    }
    let classes = vec![patched(class(), json!({ "provisioner": "example.com/other" }))];
    let claims = vec![claim(json!({}))];
    assert_eq!(describe(&Observed { classes, claims, ..Observed::default() }), "");
}

#[test]
fn a_claim_that_cannot_be_served_is_told_why() {
    for (spec, advice) in [
        (json!({ "volumeMode": "Block" }), "Filesystem"),
        (json!({ "selector": {} }), "selector"),
        (json!({ "dataSourceRef": { "kind": "VolumeSnapshot", "name": "a" } }), "data source"),
        (
            json!({ "dataSourceRef": { "kind": "PersistentVolumeClaim", "name": "a" } }),
            "no claim a",
        ),
    ] {
        let plan = plan(&[claim(json!({ "spec": spec }))], &[], &[]);
        assert!(plan.starts_with("warn: ") && plan.contains(advice), "{plan}");
    }
    let classes = vec![patched(class(), json!({ "volumeBindingMode": "Immediate" }))];
    let claims = vec![claim(json!({ "metadata": { "annotations": null } }))];
    let plan = describe(&Observed { classes, claims, ..Observed::default() });
    assert!(plan.contains("WaitForFirstConsumer"), "{plan}");
}

#[test]
fn a_failing_helper_is_reported_and_a_refused_one_replaced() {
    let claims = [claim(json!({}))];
    let container = json!({ "lastState": { "terminated": { "message": "disk full\n" } } });
    let crashing = helper(Job::Create, json!({ "containerStatuses": [container] }));
    let crashing = [crashing];
    let volumes = [volume("Bound", json!({}))];
    assert_eq!(plan(&claims, &volumes, &crashing), "delete create-pvc-1");
    assert_eq!(plan(&claims, &[], &crashing), "warn: the helper pod on worker failed: disk full");
    assert_eq!(plan(&[], &[], &crashing), "delete create-pvc-1");
    let refused = helper(Job::Create, json!({ "phase": "Failed", "message": "evicted" }));
    assert!(plan(&claims, &[], &[refused]).ends_with("evicted; delete create-pvc-1"));
}

#[test]
fn a_released_volume_loses_its_directory_and_then_goes() {
    let volumes = [volume("Released", json!({}))];
    assert_eq!(plan(&[], &volumes, &[]), "remove pvc-1_shop_data on worker");
    assert_eq!(plan(&[], &volumes, &[done(Job::Remove)]), "delete the volume");
    assert_eq!(plan(&[], &[], &[done(Job::Remove)]), "delete remove-pvc-1");
}

#[test]
fn data_that_is_used_retained_or_foreign_stays() {
    let deleted = json!({ "metadata": { "deletionTimestamp": "2026-01-01T00:00:00Z" } });
    let retained =
        volume("Released", json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } }));
    for volume in [
        volume("Bound", deleted.clone()),
        volume("Available", json!({})),
        retained.clone(),
        volume("Released", json!({ "metadata": { "annotations": null } })),
        volume("Released", json!({ "spec": { "local": { "path": "/var/lib" } } })),
    ] {
        assert_eq!(plan(&[], &[volume], &[]), "");
    }
    assert_eq!(plan(&[], &[patched(retained, deleted)], &[]), "delete the volume");
    let bound = claim(json!({ "spec": { "volumeName": "pvc-1" } }));
    assert_eq!(plan(&[bound], &[], &[done(Job::Create)]), "");
}

#[test]
fn a_directory_whose_claim_went_away_is_removed() {
    assert_eq!(plan(&[], &[], &[done(Job::Create)]), "remove pvc-1_shop_data on worker");
    assert_eq!(plan(&[], &[], &[done(Job::Create), done(Job::Remove)]), "delete create-pvc-1");
}

fn bound(size: &str) -> PersistentVolumeClaim {
    let spec = json!({ "volumeName": "pvc-1", "resources": { "requests": { "storage": size } } });
    claim(json!({ "spec": spec, "status": { "capacity": { "storage": "1Gi" } } }))
}

#[test]
fn a_copy_is_made_where_its_source_is_while_the_other_provisioner_is_held_off() {
    let copy = claim(json!({
        "metadata": { "name": "copy", "uid": "2", "annotations": { SELECTED_NODE: "other" } },
        "spec": { "dataSourceRef": { "kind": "PersistentVolumeClaim", "name": "data" } },
    }));
    let claims = [bound("1Gi"), copy];
    let volumes = [volume("Bound", json!({})), placeholder("pvc-2").unwrap()];
    let copying = "copy to pvc-2-copy_shop_copy on worker";
    assert_eq!(plan(&claims, &volumes[..1], &[]), copying);
    assert_eq!(
        plan_for(Claims::Rest, &claims, &volumes[..1], &[]),
        format!("reserve pvc-2; {copying}")
    );
    assert_eq!(plan_for(Claims::Rest, &claims, &volumes, &[]), copying);
    assert_eq!(plan_for(Claims::Rest, &claims[..1], &volumes, &[]), "delete the volume");
    assert!(plan(&claims, &[], &[]).contains("no volume to copy yet"));
}

#[test]
fn only_a_claim_with_a_volume_of_its_own_grows() {
    let volumes = [volume("Bound", json!({}))];
    assert_eq!(plan(&[bound("1Gi")], &volumes, &[]), "");
    assert_eq!(plan_for(Claims::Rest, &[bound("2Gi")], &volumes, &[]), "grow to 2Gi");
    let heir = patched(bound("500Mi"), json!({ "metadata": { "uid": "2" } }));
    assert_eq!(plan(&[heir], &volumes, &[]), "");
}

#[test]
fn each_provisioner_keeps_to_its_own() {
    assert_eq!(
        plan_for(Claims::Rest, &[claim(json!({}))], &[volume("Released", json!({}))], &[]),
        ""
    );
    assert_eq!(plan_for(Claims::Rest, &[claim(json!({}))], &[], &[]), "");
    let many = claim(json!({ "spec": { "accessModes": ["ReadWriteMany"] } }));
    assert!(plan_for(Claims::Rest, &[many], &[], &[]).starts_with("make "));
    let ours = [volume(
        "Released",
        json!({ "metadata": { "annotations": { PROVISIONED_BY: COMPLEMENT } } }),
    )];
    assert_eq!(plan(&[], &ours, &[]), "");
    assert!(plan_for(Claims::Rest, &[], &ours, &[]).starts_with("remove "));
}

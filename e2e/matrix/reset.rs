//! `reset` on an HA cluster, after faults, and after the commands that end its containers.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::checks::reset::{assert_state, make_a_mess, random_changes_are_undone, state};
use crate::support::{
    Cluster, ENCRYPTED, Pod, assert_contains, claim, deployment, eventually, node_image, same,
};

const NODES: &str = "
failoverAfter: 10s
nodes: [{}, {}, {}, {role: worker}, {role: worker}]
";

#[test]
#[ignore = "part of hack/matrix"]
fn an_ha_cluster_is_reset_whatever_has_failed() {
    let cluster = Cluster::reserve("reset-ha");
    cluster.write_project(&format!("{NODES}{ENCRYPTED}"));
    cluster.kindrs("create cluster --config project/cluster.yaml --image").arg(node_image()).ok();
    let baseline = state(&cluster);
    let reset = |after: &str| {
        cluster.kindrs("reset --yes").ok();
        cluster.assert_project_works("rows");
        assert_state(&cluster, &baseline, after);
    };
    cluster.check("every API server has caught up when it returns", || {
        make_a_mess(&cluster);
        cluster.kindrs("reset --yes").ok();
        for node in ["control-plane", "control-plane2", "control-plane3"] {
            cluster.on_node(node, "kubectl --server https://localhost:6443 create configmap probe --dry-run=server").ok();
        }
        assert_state(&cluster, &baseline, "the mess");
    });
    cluster.check("a crashed worker's pods move soon, and DNS and volumes work meanwhile", || {
        cluster.apply(&[deployment("mover", 1)]);
        cluster.kubectl("rollout status deployment/mover").ok();
        let place = || {
            cluster.get(
                "pods --selector app=mover --field-selector status.phase=Running",
                ".items[*].spec.nodeName",
            )
        };
        let lost = place();
        let other = cluster.node(if lost.ends_with('2') { "worker" } else { "worker2" });
        cluster.kindrs("fault crash").arg(&lost).ok();
        let crashed = Instant::now();
        cluster.start(&[
            claim("new", json!({})),
            Pod::named("new").on(&other).with_claim("new").build(),
        ]);
        cluster.in_pod("new", "nslookup -type=a kubernetes.default.svc.cluster.local").ok();
        eventually("the pod to move", || same(place().split(' ').any(|node| node == other), true));
        println!("the pod ran elsewhere after {:.0?}", crashed.elapsed());
        assert!(crashed.elapsed() < Duration::from_secs(45));
        reset("a crash");
    });
    cluster.check("it heals all faults", || {
        cluster.in_db("echo spoilt >/data/rows").ok();
        for words in [
            "fault partition control-plane",
            "stop node worker",
            "fault freeze worker2",
            "fault loss control-plane2 100",
        ] {
            cluster.kindrs(words).ok();
        }
        assert_contains(&cluster.kindrs("reset --dry-run").ok(), "worker2 is frozen");
        reset("faults");
        cluster.kindrs("status").ok();
    });
    cluster.check("it works after stop and start", || {
        cluster.in_db("echo spoilt >/data/rows").ok();
        cluster.kubectl("create namespace before-stop").ok();
        cluster.kindrs("stop cluster").ok();
        assert_contains(&cluster.kindrs("reset --yes").exits(1).stderr, "it is stopped");
        cluster.kindrs("start cluster").ok();
        reset("a restart");
    });
    cluster.check("an added node is refused by name", || {
        cluster.kindrs("create node").ok();
        assert_contains(&cluster.kindrs("reset --yes").exits(1).stderr, "worker3 was added");
    });
}

#[test]
#[ignore = "part of hack/matrix"]
fn random_changes_and_a_clone_and_a_restore() {
    let cluster = Cluster::reserve("reset-random");
    cluster.write_project("");
    cluster.kindrs("create cluster --config project/cluster.yaml --image").arg(node_image()).ok();
    cluster.check("random changes", || random_changes_are_undone(&cluster, 3..23, 10));
    cluster.check("a clone's baseline and a restored cluster's are the snapshot", || {
        cluster.in_db("echo saved >/data/rows").ok();
        cluster.kindrs("delete snapshot e2e-reset").ok();
        cluster.kindrs("create snapshot e2e-reset").ok();
        let clone = Cluster::reserve("reset-clone");
        cluster.creation_of(&clone, "--from-snapshot e2e-reset").ok();
        cluster.kindrs("restore snapshot e2e-reset").ok();
        cluster.kindrs("delete snapshot e2e-reset").ok();
        for one in [&clone, &cluster] {
            one.in_db("echo spoilt >/data/rows").ok();
            one.kindrs("reset --yes").ok();
            one.assert_project_works("saved");
        }
    });
}

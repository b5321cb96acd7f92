//! Volumes as real clusters have them, on a cluster with a control plane and a worker.

use serde_json::json;

use crate::support::{Cluster, Pod, claim, eventually, same};

pub fn check(cluster: &Cluster) {
    let nodes = ["control-plane", "worker"];
    let grouped = |pod: Pod| pod.spec(json!({"securityContext": {"fsGroup": 2000}})).build();
    let sharer = |node| grouped(Pod::named(node).on(&cluster.node(node)).with_claim("many"));
    cluster.start(&[
        claim("many", json!({"accessModes": ["ReadWriteMany"]})),
        claim("grouped", json!({})),
        grouped(Pod::named("grouped").with_claim("grouped")),
        sharer(nodes[0]),
        sharer(nodes[1]),
    ]);
    cluster.check(
        "fsGroup applies, and an official image's provisioner is asked for that too",
        || {
            for pod in ["grouped", "worker"] {
                assert_eq!(
                    cluster.in_pod(pod, "touch /data/x && stat -c %g /data/x && rm /data/x").ok(),
                    "2000"
                );
                assert_eq!(cluster.in_pod(pod, "stat -c %a /data").ok(), "2777");
            }
            assert_eq!(
                cluster.get("storageclass standard", ".metadata.annotations.defaultVolumeType"),
                "local"
            );
        },
    );
    cluster.check("pods on two nodes see the same files", || {
        nodes.iter().for_each(|pod| drop(cluster.in_pod(pod, "touch /data/$HOSTNAME").ok()));
        assert_eq!(
            nodes.map(|pod| cluster.in_pod(pod, "ls /data").ok()),
            ["control-plane\nworker"; 2]
        );
    });
    cluster.check("claims grow", || {
        let patch = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}).to_string();
        cluster.kubectl("patch pvc many grouped --patch").arg(patch).ok();
        eventually("the sizes", || {
            same(cluster.get("pvc many grouped", ".items[*].status.capacity.storage"), "2Gi 2Gi")
        });
    });
    cluster.check("a claim starts as a copy of another, and then goes its own way", || {
        cluster
            .in_pod(
                "grouped",
                "mkdir /data/d; echo kept >/data/d/f; chmod 640 /data/d/f; ln -s d /data/l",
            )
            .ok();
        let copy = |name: &str, source: &str, mode: &str| {
            let source = json!({"kind": "PersistentVolumeClaim", "name": source});
            [
                claim(name, json!({"dataSource": source, "accessModes": [mode]})),
                Pod::named(name).with_claim(name).build(),
            ]
        };
        let copies = [
            copy("c1", "grouped", "ReadWriteOnce"),
            copy("c2", "grouped", "ReadWriteMany"),
            copy("c3", "many", "ReadWriteOnce"),
        ];
        cluster.start(&copies.concat());
        for pod in ["c1", "c2"] {
            assert_eq!(
                cluster.in_pod(pod, "cat /data/l/f; stat -c %a:%u:%g /data/d/f; rm /data/d/f").ok(),
                "kept\n640:1234:2000"
            );
        }
        assert_eq!(cluster.in_pod("grouped", "cat /data/d/f").ok(), "kept");
        assert_eq!(cluster.in_pod("c3", "ls /data").ok(), "control-plane\nworker");
    });
    cluster.check("directories and volumes go with their claims", || {
        cluster.kubectl("delete pods control-plane worker grouped c1 c2 c3").ok();
        cluster.kubectl("delete pvc many grouped c1 c2 c3").ok();
        let own = "find /var/local-path-shared/ /var/local-path-*/*_default_{grouped,c?} -name '*pvc-*' 2>/dev/null || true";
        for node in nodes {
            eventually("the directories to go", || same(cluster.on_node(node, own).ok(), ""));
        }
        let volumes = || cluster.get("pv", ".items[*]['metadata.name', 'spec.storageClassName']");
        eventually("the volumes to go", || same(["-copy", "placeholder"].map(|part| volumes().contains(part)), [false; 2]));
    });
}

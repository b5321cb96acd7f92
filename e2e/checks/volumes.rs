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
    cluster.check("pods on two nodes see the same files, which go with their claim", || {
        nodes.iter().for_each(|pod| drop(cluster.in_pod(pod, "touch /data/$HOSTNAME").ok()));
        assert_eq!(
            nodes.map(|pod| cluster.in_pod(pod, "ls /data").ok()),
            ["control-plane\nworker"; 2]
        );
        cluster
            .kubectl("delete pod/control-plane pod/worker pod/grouped pvc/many pvc/grouped")
            .ok();
        eventually("the directory to go", || {
            same(cluster.on_node("worker", "ls /var/local-path-shared").ok(), "")
        });
    });
}

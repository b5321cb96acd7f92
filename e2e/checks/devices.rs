//! CDI devices, with a harmless one.

use serde_json::json;

use crate::support::{Cluster, OWN_HEADER, Pod, assert_contains, setting};

/// The field that gives a node the device, in a config.
pub const FIELD: &str = "devices: [kindrs.test/zero=one]";

/// Tells the test engine of a second `/dev/zero`.
pub fn describe() {
    let node = json!({"path": "/dev/harmless", "type": "c", "major": 1, "minor": 5});
    let device = json!({"name": "one", "containerEdits": {"deviceNodes": [node]}});
    let spec = json!({"cdiVersion": "0.5.0", "kind": "kindrs.test/zero", "devices": [device]});
    let directory = setting("DOCKER_HOST").replace("unix://", "").replace("docker.sock", "cdi");
    std::fs::write(format!("{directory}/zero.json"), spec.to_string()).unwrap();
}

/// Needs a cluster whose worker has `FIELD`, and whose control plane does not.
pub fn check(cluster: &Cluster) {
    cluster.check("a pod reads the device of its node, which no other node has", || {
        let pod = Pod::named("driver").container(json!({"securityContext": {"privileged": true}}));
        cluster.start(&[pod.on(&cluster.node("worker")).build()]);
        assert_eq!(cluster.in_pod("driver", "head -c 2 /dev/harmless | xxd -p").ok(), "0000");
        cluster.on_node("control-plane", "test ! -e /dev/harmless").ok();
    });
}

pub fn check_refusal() {
    let cluster = Cluster::reserve("no-gpu");
    cluster.check(
        "a GPU that the engine cannot give is refused by name, and nothing is left",
        || {
            let before = cluster.traces();
            let said = cluster.creation("kindrs", OWN_HEADER).arg("--gpus").exits(1).stderr;
            assert_contains(&said, "nvidia.com/gpu=all");
            assert_eq!(cluster.traces(), before);
        },
    );
}

//! An upgrade across etcd's minor versions.

use crate::support::disguise::disguised;
use crate::support::{Cluster, eventually, old_image, same};

/// Both images hold the same etcd. The kubeadm of the older version writes flags that suit it.
#[test]
#[ignore = "part of hack/matrix"]
fn etcd_below_its_floor_never_runs_beside_the_next_minor_version() {
    let cluster = Cluster::reserve("floor");
    let [old, new] = ["3.6.8-0", "3.7.0-0"].map(|tag| disguised(&cluster, old_image(), tag, None));
    cluster.creation("kindrs", "nodes: [{}, {}]").arg("--image").arg(old).ok();
    cluster.kubectl("create configmap kept --from-literal answer=42").ok();
    let planes = ["control-plane", "control-plane2"];
    let process = |node| cluster.on_node(node, "pgrep -x etcd || true").ok();
    let before = planes.map(process);

    let mut upgrade = cluster.kindrs("upgrade cluster --image").arg(new).background();
    upgrade.await_stderr("all members change at once");
    eventually("a new member", || {
        same(planes.map(process).iter().all(|now| now.is_empty() || before.contains(now)), false)
    });
    for (now, old) in planes.map(process).iter().zip(&before) {
        assert_ne!(now, old);
    }
    assert_eq!(upgrade.wait(), Some(0), "{}", upgrade.stderr());
    for node in planes {
        cluster.on_node(node, "grep etcd:3.7.0 /etc/kubernetes/manifests/etcd.yaml").ok();
    }
    assert_eq!(cluster.get("configmap kept", ".data.answer"), "42");
}

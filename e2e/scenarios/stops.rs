//! Pods end as they ask to, nodes end whatever their state, and `start` waits for what worked.

use std::fs;
use std::time::Instant;

use crate::checks::host;
use crate::checks::host::HostSettings;
use crate::support::database::{LOOKUP, NOTES, database, notes};
use crate::support::{Cluster, assert_contains, eventually, same, setting};

/// A silent node counts as lost after 16 seconds.
const CONFIG: &str = r#"
nodes: [{role: control-plane}, {role: worker}]
kubeadmConfigPatches:
  - '{kind: ClusterConfiguration, controllerManager: {extraArgs: {node-monitor-grace-period: 16s}}}'
  - '{kind: KubeletConfiguration, nodeLeaseDurationSeconds: 8}'
"#;

#[test]
fn pods_and_nodes_end_cleanly_and_the_host_stays_as_it_was() {
    let cluster = Cluster::reserve("stops");
    let before = cluster.traces();
    let settings = HostSettings::note();
    let creation = cluster.creation("kindrs", CONFIG).words("--ingress --wait 1ms --image");
    let created = creation.arg(setting("E2E_OFFICIAL")).exits(1);
    cluster.check("a wait that runs out leaves no work undone", || {
        assert_contains(&created.stderr, "not usable after");
        eventually("Traefik", || {
            same(cluster.fetch("http://localhost").unwrap_err().contains("404"), true)
        });
        cluster.assert_start_left_no_trace();
    });
    cluster.check("a create changes no setting of the host", || settings.assert_unchanged());
    host::check_old_nft(&cluster);

    cluster.load_busybox();
    cluster.start(&[database(&cluster)]);
    // The create has not waited for a usable cluster.
    cluster
        .kubectl("rollout status --namespace kube-system deployment/coredns --timeout 120s")
        .ok();
    eventually("DNS", || cluster.in_pod("database", LOOKUP).attempt());
    cluster.check(
        "a pod gets its hooks, one signal and its time, with DNS and its node up",
        || {
            graceful_stop(&cluster);
        },
    );
    cluster.check("a stopped node's journal is exported", || {
        cluster.kindrs("export logs stopped").ok();
        assert_contains(
            &worker_log(&cluster, "stopped", "kubelet.log"),
            "Successfully registered node",
        );
        assert_contains(&worker_log(&cluster, "stopped", "containerd.log"), "StopContainer");
    });
    cluster.check("start node returns without the node's taints, and with its pods back", || {
        let taints =
            || cluster.get(&format!("node {}", cluster.node("worker")), ".spec.taints[*].effect");
        eventually("the taint", || same(taints().contains("NoExecute"), true));
        cluster.kindrs("start node").arg(cluster.node("worker")).ok();
        assert_eq!(taints(), "");
        assert_eq!(cluster.get("pod database", ".status.containerStatuses[0].ready"), "true");
        cluster.kindrs("status").ok();
    });
    cluster.check("a frozen node's journal is exported, with its earlier boot", || {
        cluster.docker("pause").arg(cluster.node("worker")).ok();
        let exported = cluster.kindrs("export logs frozen").attempt();
        cluster.docker("unpause").arg(cluster.node("worker")).ok();
        exported.unwrap();
        let journal = worker_log(&cluster, "frozen", "journal.log");
        assert_contains(&journal, "Successfully registered node");
        assert_contains(&journal, "was previously registered");
    });
    cluster.check("--timeout shortens a stop, and a pod that then crashes fails the start", || {
        cluster.on_node("worker", &format!("cd {NOTES}; : >log; : >corrupt")).ok();
        let said = cluster.kindrs("restart cluster --timeout 1s --wait 25s").exits(1).stderr;
        assert_contains(&said, "not all workloads that worked before are back");
        assert_contains(&said, "the data is corrupt");
        assert!(!notes(&cluster).contains("flushed"));
        eventually("status to list it", || {
            same(
                cluster
                    .kindrs("status")
                    .output()
                    .to_string()
                    .contains("Pod default/database fails"),
                true,
            )
        });
    });
    cluster.check("a restart changes no setting of the host", || settings.assert_unchanged());
    cluster.check("a pod that a restart of containerd leaves frozen can end", || {
        freeze_a_pod(&cluster, "worker");
        cluster.on_node("worker", "old=$(pgrep -x kube-proxy); systemctl restart containerd; kill -KILL $old; timeout 20 tail --pid $old -f /dev/null").ok();
        eventually("a new one", || cluster.on_node("worker", "pgrep -x kube-proxy").attempt());
    });
    cluster.check("nodes end although a pod is frozen, and leave nothing", || {
        freeze_a_pod(&cluster, "worker");
        freeze_a_pod(&cluster, "control-plane");
        cluster.kindrs("stop node --timeout 0s").arg(cluster.node("worker")).ok();
        cluster.kindrs("delete cluster").ok();
        assert_eq!(cluster.traces(), before);
    });
    cluster.check("a delete changes no setting of the host", || settings.assert_unchanged());
}

fn graceful_stop(cluster: &Cluster) {
    let began = Instant::now();
    let mut stop = cluster.kindrs("stop node").arg(cluster.node("worker")).background();
    while !stop.stderr().contains("Stopping containers") && !stop.has_ended() {
        assert_eq!(cluster.readiness(), ["True"; 2]);
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    assert_eq!(stop.wait(), Some(0), "{}", stop.stderr());
    assert!(!stop.stderr().contains("WARNING"), "{}", stop.stderr());
    assert_eq!(notes(cluster), "request\nhook\nsignal\nflushed\nsidecar\n");
    assert!(began.elapsed().as_secs() < 100, "it sat out the grace period");
}

fn worker_log(cluster: &Cluster, directory: &str, file: &str) -> String {
    cluster.read(&format!("{directory}/{}/{file}", cluster.node("worker")))
}

/// Freezes kube-proxy, as runc does for a moment. On cgroup v2, a frozen process can still be killed.
fn freeze_a_pod(cluster: &Cluster, node: &str) {
    if fs::exists("/sys/fs/cgroup/freezer").unwrap() {
        let state = "/sys/fs/cgroup/freezer$(grep -oP ':freezer:\\K.*' /proc/$(pgrep -x kube-proxy)/cgroup)/freezer.state";
        cluster.on_node(node, &format!("echo FROZEN >{state}")).ok();
    }
}

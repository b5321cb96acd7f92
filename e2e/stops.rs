//! Pods end as they ask to, nodes end whatever their state, and `start` waits for what worked.

use std::fs;
use std::time::Instant;

use serde_json::{Value, json};

use crate::host::{self, HostSettings};
use crate::support::{BUSYBOX, Cluster, Pod, assert_contains, eventually, same, setting};

/// A silent node counts as lost after 16 seconds.
const CONFIG: &str = r#"
nodes: [{role: control-plane}, {role: worker}]
kubeadmConfigPatches:
  - '{kind: ClusterConfiguration, controllerManager: {extraArgs: {node-monitor-grace-period: 16s}}}'
  - '{kind: KubeletConfiguration, nodeLeaseDurationSeconds: 8}'
"#;
const LOOKUP: &str = "nslookup -type=a kubernetes.default.svc.cluster.local >/dev/null";
const NOTES: &str = "/var/notes";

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
    cluster.check("nodes end although a pod is frozen, and leave nothing", || {
        freeze_a_pod(&cluster, "worker");
        freeze_a_pod(&cluster, "control-plane");
        cluster.kindrs("stop node --timeout 0s").arg(cluster.node("worker")).ok();
        cluster.kindrs("delete cluster").ok();
        assert_eq!(cluster.traces(), before);
    });
    cluster.check("a delete changes no setting of the host", || settings.assert_unchanged());
}

/// It takes 20 seconds to write its data out, and notes all that happens to it.
fn database(cluster: &Cluster) -> Value {
    let main = format!(
        "[ ! -e /notes/corrupt ] || {{ sleep 1; echo the data is corrupt; exit 3; }}
         trap 'echo signal >>/notes/log; ending=yes' TERM
         until [ -n \"$ending\" ]; do sleep 0.1; done
         sleep 20; {LOOKUP} && echo flushed >>/notes/log"
    );
    let sidecar = "printf '#!/bin/sh\\necho request >>/notes/log; echo\\n' >/www/cgi-bin/bye; chmod +x /www/cgi-bin/bye
         httpd -p 9000 -h /www; trap 'echo sidecar >>/notes/log; exit' TERM; while :; do sleep 0.1; done";
    let mounts = json!([{"name": "notes", "mountPath": "/notes"}]);
    let hook = format!("sleep 1; {LOOKUP} && echo hook >>/notes/log");
    let container = json!({
        "command": ["sh", "-c", main],
        "volumeMounts": mounts,
        "lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", hook]}}},
    });
    let spec = json!({
        "terminationGracePeriodSeconds": 100,
        "volumes": [{"name": "notes", "hostPath": {"path": NOTES, "type": "DirectoryOrCreate"}}],
        "initContainers": [{
            "name": "sidecar",
            "image": BUSYBOX,
            "imagePullPolicy": "Never",
            "restartPolicy": "Always",
            "command": ["sh", "-c", sidecar],
            "ports": [{"name": "admin", "containerPort": 9000}],
            "volumeMounts": mounts,
            "lifecycle": {"preStop": {"httpGet": {"port": "admin", "path": "/cgi-bin/bye"}}},
        }],
    });
    Pod::named("database").on(&cluster.node("worker")).container(container).spec(spec).build()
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

fn notes(cluster: &Cluster) -> String {
    cluster.docker("cp").arg(format!("{}:{NOTES}/log", cluster.node("worker"))).arg("notes").ok();
    cluster.read("notes")
}

fn worker_log(cluster: &Cluster, directory: &str, file: &str) -> String {
    cluster.read(&format!("{directory}/{}/{file}", cluster.node("worker")))
}

/// As runc does for a moment. On cgroup v2, a frozen process can still be killed.
fn freeze_a_pod(cluster: &Cluster, node: &str) {
    if fs::exists("/sys/fs/cgroup/freezer").unwrap() {
        let state = "/sys/fs/cgroup/freezer$(grep -oP ':freezer:\\K.*' /proc/$(pgrep -x kube-proxy)/cgroup)/freezer.state";
        cluster.on_node(node, &format!("echo FROZEN >{state}")).ok();
    }
}

#[test]
#[ignore = "part of hack/matrix"]
fn nodes_outlast_a_halt_a_killed_stop_a_new_address_and_a_restart_loop() {
    let cluster = Cluster::create("restarting", "nodes: [{role: control-plane}, {role: worker}]");
    let worker = cluster.node("worker");
    cluster.load_busybox();
    cluster.start(&[database(&cluster)]);
    cluster.check("the engine's own stop signals a pod once", || {
        cluster.docker("stop").arg(&worker).ok();
        assert_eq!(notes(&cluster).matches("signal").count(), 1);
    });
    cluster.check("start brings back what a killed stop was ending", || {
        for (moment, flags) in [("Ending pods", ""), ("Stopping containers", "--timeout 0s")] {
            cluster.kindrs("start cluster").ok();
            let mut stop = cluster.kindrs("stop cluster").words(flags).background();
            stop.await_stderr(moment);
            std::thread::sleep(std::time::Duration::from_millis(700));
            stop.end_with("KILL");
            eventually("the lock to go", || cluster.kindrs("start cluster").attempt());
            for node in ["control-plane", "worker"] {
                let state = cluster.on_node(node, "systemctl is-system-running || true").ok();
                assert_ne!(state, "stopping");
                eventually("the kubelet", || {
                    cluster.on_node(node, "systemctl is-active kubelet").attempt()
                });
            }
        }
    });
    cluster.check("a partition follows a node to its new address, and spares its old one", || {
        let first = cluster.node("control-plane");
        let old = cluster.node_address("worker");
        cluster.kindrs("fault partition").arg(&first).ok();
        cluster.kindrs("stop node --timeout 0s").arg(&worker).ok();
        let _squatters = cluster.squat("kind");
        cluster.kindrs("start node --wait 0s").arg(&worker).ok();
        assert_ne!(cluster.node_address("worker"), old);
        cluster.on_node("worker", &format!("curl -k --max-time 3 https://{first}:6443")).exits(28);
        cluster.on_node("control-plane", &format!("curl --max-time 3 {old}:8080")).ok();
        cluster.kindrs("fault heal").ok();
        cluster.kindrs("stop node --timeout 0s").arg(&worker).ok();
    });
    cluster.write("entrypoint", "#!/bin/sh\nsleep 0.3; exit 1\n");
    cluster.run("chmod").words("755 entrypoint").ok();
    cluster.docker("cp entrypoint").arg(format!("{worker}:/usr/local/bin/entrypoint")).ok();
    for round in 0..12 {
        cluster.docker("start").arg(&worker).ok();
        std::thread::sleep(std::time::Duration::from_millis(130 * round));
        let began = Instant::now();
        cluster.kindrs("stop node").arg(&worker).ok();
        println!("stopped in {:.1?}", began.elapsed());
        assert!(began.elapsed().as_secs() < 30, "it waited for a signal that nothing listens for");
        assert_eq!(cluster.inspect("worker", "{{.State.Status}}"), "exited");
    }
}

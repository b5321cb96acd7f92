//! Nodes come back after stops that go wrong.

use std::time::Instant;

use crate::support::database::{database, notes};
use crate::support::{Cluster, eventually};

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

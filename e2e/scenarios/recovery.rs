//! Commands that are cut short, race or meet a broken node cost no data.

use std::net::TcpListener;

use serde_json::json;

use crate::support::{
    Cluster, Gate, Pod, assert_contains, claim, dropping_requests, eventually, old_image, same,
    version,
};

const LAST_STEP: &str = "Waiting until the cluster is usable";
const TWO_NODES: &str =
    "nodes: [{schedulable: true}, {role: worker}]\nkind: Cluster\napiVersion: kindrs/v1alpha1";

#[test]
fn a_cluster_outlives_killed_commands_and_an_upgrade() {
    let cluster = Cluster::reserve("recovery");
    let mut create = cluster.creation("kindrs", "").arg("--image").arg(old_image()).background();
    create.await_stderr(LAST_STEP);
    create.end_with("KILL");
    cluster.kindrs("export kubeconfig").ok();
    cluster.store_data("control-plane");

    cluster.check("status says that a killed create is unfinished", || {
        assert_contains(&cluster.kindrs("status").exits(1).stderr, "creation is unfinished");
    });
    cluster.check("prune leaves it, as it has been in use", || {
        assert!(!cluster.kindrs("prune --dry-run").ok().contains(&cluster.name));
    });
    cluster.check("apply finishes it", || {
        let ids = cluster.container_ids();
        cluster.application("").ok();
        assert_eq!(cluster.container_ids(), ids);
        cluster.assert_data_kept();
        cluster.assert_healthy();
    });
    cluster.check("a command that loses its lock stops", || lost_lock(&cluster));
    cluster.check("a failed clean-up does not hide the first error", || {
        let _taken = TcpListener::bind("127.0.0.1:18092").unwrap();
        let engine =
            dropping_requests(&cluster.path("drop.sock"), |request| request.starts_with("DELETE"));
        let create = cluster.kindrs("create port 18092:30080").env("DOCKER_HOST", engine);
        let refusal = create.exits(1).stderr;
        cluster.kindrs("delete port 18092").ok();
        assert_contains(&refusal, "port is in use");
        assert_contains(&refusal, "cannot remove container");
    });
    cluster.check("a node whose join was killed late keeps its data", || late_join(&cluster));
    // Upgrades of more nodes are part of hack/matrix.
    cluster.kindrs("delete workers --delete-volumes").ok();
    cluster.check("stop stops a container that keeps restarting", || restarting(&cluster));
    cluster.check("an upgrade starts the node, and moves every component", || {
        // That stands for the default image, whichever the engine has.
        let upgrade = cluster.kindrs("-v 1 upgrade cluster --kubernetes-version 1.34");
        let upgraded = upgrade.within_minutes(15).exits(0);
        assert!(upgraded.used_speedup("replaced-components"), "{upgraded}");
        assert_eq!(cluster.get("nodes", ".items[*].status.nodeInfo.kubeletVersion"), version());
        assert_eq!(
            cluster.kubectl("version -o json").json()["serverVersion"]["minor"],
            version().split('.').nth(1).unwrap()
        );
        cluster.assert_data_kept();
        cluster.assert_healthy();
    });
}

fn lost_lock(cluster: &Cluster) {
    let gate = Gate::before(&cluster.path("lock.sock"), "-worker&");
    let mut adding = cluster.kindrs("create node").env("DOCKER_HOST", &gate.engine).background();
    gate.await_request();
    cluster.docker("rm --force").arg(format!("{}_lock", cluster.name)).ok();
    drop(gate);
    let code = adding.wait();
    let containers = cluster.containers();
    cluster.kindrs("delete workers").ok();
    assert_eq!(code, Some(1), "{}", adding.stderr());
    assert_contains(&adding.stderr(), "lost its lock");
    assert_eq!(containers, [cluster.node("control-plane")]);
}

fn late_join(cluster: &Cluster) {
    // The last step gives the node its restart policy.
    let gate = Gate::before(&cluster.path("join.sock"), "/update HTTP");
    let mut adding = cluster.kindrs("create node").env("DOCKER_HOST", &gate.engine).background();
    gate.await_request();
    adding.end_with("KILL");
    cluster.load_busybox();
    let pod = Pod::named("late").on(&cluster.node("worker")).with_claim("late").build();
    cluster.start(&[claim("late", json!({})), pod]);
    cluster.in_pod("late", "echo late >/data/file").ok();
    let ids = cluster.container_ids();
    let status = cluster.kindrs("status").output();

    cluster.application(TWO_NODES).ok();
    assert_eq!(cluster.container_ids(), ids);
    assert_eq!(cluster.in_pod("late", "cat /data/file").ok(), "late");
    assert_contains(&status.stderr, "worker has not finished joining");
    cluster.assert_healthy();
}

fn restarting(cluster: &Cluster) {
    let entrypoint = format!("{}:/usr/local/bin/entrypoint", cluster.node("control-plane"));
    cluster.docker("cp").arg(&entrypoint).arg("entrypoint").ok();
    let script = r"printf '#!/bin/sh\nexit 1\n' >/usr/local/bin/entrypoint; systemctl exit 1";
    cluster.on_node("control-plane", script).output();
    eventually("a few restarts", || {
        let seen = cluster.inspect("control-plane", "{{.State.Status}} {{ge .RestartCount 4}}");
        same(seen, "restarting true")
    });
    let stopped = cluster.kindrs("stop cluster").attempt();
    let state = cluster.inspect("control-plane", "{{.State.Status}}");
    cluster.docker("cp entrypoint").arg(&entrypoint).ok();
    stopped.unwrap();
    assert_eq!(state, "exited");
}

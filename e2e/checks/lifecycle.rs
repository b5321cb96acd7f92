//! Restarts and new certificates, on a cluster with one control plane.

use serde_json::json;

use crate::support::{Cluster, Pod};

/// Needs busybox.
pub fn check_renewal(cluster: &Cluster) {
    let script = r"printf '#!/bin/sh\nsleep 9999\nexit\n' >/kube-scheduler
        chmod +x /kube-scheduler; /kube-scheduler & exec sleep 9999";
    let namesake = Pod::named("namesake").on(&cluster.node("control-plane"));
    cluster.start(&[namesake.container(json!({"command": ["sh", "-c", script]})).build()]);
    cluster.check("renew certs replaces certificates and the kubeconfig entry, but no CA", || {
        let files = ["admin.conf", "pki/apiserver.crt", "pki/etcd/peer.crt", "pki/ca.crt"];
        let hash = |file: &str| {
            cluster.on_node("control-plane", &format!("sha256sum /etc/kubernetes/{file}")).ok()
        };
        let before = files.map(hash);
        let kubeconfig = cluster.read("kubeconfig");
        cluster.kindrs("renew certs").ok();
        let kept: Vec<_> = files.into_iter().filter(|file| before.contains(&hash(file))).collect();
        assert_eq!(kept, ["pki/ca.crt"]);
        assert_ne!(cluster.read("kubeconfig"), kubeconfig);
        cluster.assert_healthy();
    });
    cluster.check("it spares a pod's process that has a component's name", || {
        cluster.in_pod("namesake", "grep -F '(kube-scheduler) S' /proc/[0-9]*/stat").ok();
    });
    cluster.kubectl("delete pod namesake").ok();
}

/// Needs a control plane and a worker, and a `url` at which the cluster serves `text`.
pub fn check_restarts(cluster: &Cluster, url: &str, text: &str) {
    let boots =
        || ["control-plane", "worker"].map(|node| cluster.inspect(node, "{{.State.StartedAt}}"));
    let addresses = || ["control-plane", "worker"].map(|node| cluster.node_address(node));
    for (name, words, restarted) in [
        (
            "restart node restarts only that node",
            format!("restart node {}", cluster.node("worker")),
            [false, true],
        ),
        ("restart cluster restarts every node", "restart cluster".to_owned(), [true, true]),
    ] {
        cluster.check(name, || {
            let (before, had) = (boots(), addresses());
            cluster.kindrs(&words).words("--timeout 1s").ok();
            assert_eq!(cluster.readiness(), ["True"; 2]);
            let after = boots();
            assert_eq!([0, 1].map(|node| after[node] != before[node]), restarted);
            cluster.assert_shows(url, text);
            assert_eq!(addresses(), had);
            cluster.assert_start_left_no_trace();
        });
    }
}

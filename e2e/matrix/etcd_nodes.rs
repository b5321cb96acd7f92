//! etcd on nodes of its own.

use serde_json::Value;

use crate::support::disguise::with_older_etcd;
use crate::support::{Cluster, assert_contains, eventually, node_image, old_image, same};

const CONFIG: &str = "kind: Cluster\napiVersion: kindrs/v1alpha1\nnodes: [{schedulable: true}, {role: etcd, replicas: 3}]";

fn write(cluster: &Cluster, value: &str) {
    eventually("a write", || {
        cluster
            .kubectl("--request-timeout 5s annotate --overwrite namespace default")
            .arg(format!("kept={value}"))
            .attempt()
    });
}

/// The members that `status` finds healthy.
fn healthy(cluster: &Cluster) -> String {
    let status: Value =
        serde_json::from_str(&cluster.kindrs("status -o json").output().stdout).unwrap();
    let members =
        status["etcd"].as_array().unwrap().iter().filter(|member| member["healthy"] == true);
    members
        .map(|member| member["name"].as_str().unwrap().replace(&cluster.node(""), ""))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
#[ignore = "part of hack/matrix"]
fn dedicated_members_take_part_in_everything() {
    let cluster = Cluster::create("members", CONFIG);
    let kept = || cluster.get("namespace default", ".metadata.annotations.kept");

    cluster.check("they are tainted nodes, and the control plane runs no etcd", || {
        assert_eq!(cluster.readiness(), ["True"; 4]);
        let taints = cluster
            .get("nodes --selector node-role.kubernetes.io/etcd=true", ".items[*].spec.taints[*]");
        assert_eq!(
            taints,
            [r#"{"effect":"NoExecute","key":"node-role.kubernetes.io/etcd","value":"true"}"#; 3]
                .join(" ")
        );
        cluster.on_node("control-plane", "! pgrep -x etcd").ok();
        assert_eq!(healthy(&cluster), "etcd etcd2 etcd3");
    });
    cluster.check("writes go on when one is killed", || {
        cluster.docker("kill").arg(cluster.node("etcd")).ok();
        write(&cluster, "one down");
        eventually("status", || same(healthy(&cluster), "etcd2 etcd3"));
        assert_contains(
            &cluster.kindrs("delete node").arg(cluster.node("etcd2")).exits(1).stderr,
            "quorum",
        );
    });
    cluster.check("the dead one is replaced by a new one", || {
        cluster.kindrs("create node --role etcd").exits(1);
        cluster.kindrs("delete node").arg(cluster.node("etcd")).ok();
        cluster
            .on_node(
                "control-plane",
                "! grep -F -- -etcd:2379 /etc/kubernetes/manifests/kube-apiserver.yaml",
            )
            .ok();
        assert_eq!(cluster.application(CONFIG).ok(), format!("create {}", cluster.node("etcd")));
        cluster
            .on_node(
                "control-plane",
                "grep -aF -- -etcd:2379 /proc/$(pgrep -x kube-apiserver)/cmdline >/dev/null",
            )
            .ok();
        eventually("etcd", || same(cluster.healthy_etcd_members("etcd")?, 3));
    });
    cluster.check("they are renewed, stopped, and started at other addresses", || {
        let certificates = || {
            [("etcd2", "etcd/server.crt"), ("control-plane", "apiserver-etcd-client.crt")].map(
                |(node, file)| {
                    cluster.on_node(node, &format!("cat /etc/kubernetes/pki/{file}")).ok()
                },
            )
        };
        let before = certificates();
        cluster.kindrs("renew certs").ok();
        assert!(certificates().iter().zip(before).all(|(new, old)| *new != old));
        cluster.kindrs("stop cluster").ok();
        let _squatters = cluster.squat("kind");
        cluster.kindrs("start cluster").ok();
        assert_eq!(healthy(&cluster), "etcd etcd2 etcd3");
        assert_eq!(kept(), "one down");
    });
}

#[test]
#[ignore = "takes two node images; part of hack/matrix"]
fn dedicated_members_and_node_proxies_outlast_an_upgrade() {
    let cluster = Cluster::reserve("members");
    let config =
        CONFIG.replace("replicas: 3", "replicas: 1") + "\nnetworking: {apiProxy: per-node}";
    cluster
        .creation("kindrs", &config)
        .arg("--image")
        .arg(with_older_etcd(&cluster, old_image()))
        .ok();
    write(&cluster, "before");
    cluster.kindrs("upgrade cluster --image").arg(node_image()).within_minutes(20).ok();
    assert_eq!(cluster.get("nodes", ".items[*].status.nodeInfo.kubeletVersion"), "v1.34.3 v1.34.3");
    assert_eq!(cluster.get("namespace default", ".metadata.annotations.kept"), "before");
    assert_eq!(healthy(&cluster), "etcd");
    cluster.on_node("etcd", "grep etcd:3.5.30 /etc/kubernetes/manifests/etcd.yaml").ok();
    assert_contains(
        &cluster.get("configmap kube-proxy --namespace kube-system", ".data"),
        "https://127.0.0.1:6443",
    );
    assert_contains(
        &cluster.kindrs("delete node").arg(cluster.node("etcd")).exits(1).stderr,
        "last etcd node",
    );
}

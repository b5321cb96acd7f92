//! The effect of config fields that need a cluster of their own.

use serde_json::json;

use crate::support::{Cluster, Pod, assert_contains, node_image, policy, service};

#[test]
#[ignore = "part of hack/matrix"]
fn an_ipv6_cluster_has_services_and_policies() {
    let config = "networking: {ipFamily: ipv6}\nnodes: [{role: control-plane}, {role: worker}]";
    let cluster = Cluster::create("ipv6", config);
    cluster.load_busybox();
    cluster.start(&[
        Pod::named("client").on(&cluster.node("control-plane")).build(),
        Pod::named("web").on(&cluster.node("worker")).build(),
        service("web", json!({})),
    ]);
    let web = cluster.get("pod web", ".status.podIPs[*].ip");

    cluster.check("every address is IPv6", || {
        assert_contains(&cluster.read("kubeconfig"), "https://[::1]:");
        assert!(web.starts_with("fd00:10:244:") && !web.contains('.'), "{web}");
        let nodes = cluster.get("nodes", ".items[*].status.addresses[*].address");
        assert!(nodes.contains(':') && !nodes.contains('.'), "{nodes}");
    });
    cluster.check("status reaches etcd", || {
        assert_contains(&cluster.kindrs("status").ok(), "1 of 1 healthy")
    });
    cluster.check("a Service answers by name", || cluster.assert_reaches("client", "web", "web"));
    cluster.check("a policy filters", || {
        let rule = json!({ "from": [{ "podSelector": {} }], "ports": [{ "port": 8081 }] });
        cluster.apply(&[policy("web", json!({ "ingress": [rule] }))]);
        cluster.assert_open("client", &[&format!("[{web}]:8081")], &[&format!("[{web}]:8080")]);
    });
}

#[test]
#[ignore = "part of hack/matrix"]
fn a_cluster_without_cni_and_proxy_is_not_waited_for_in_vain() {
    let cluster = Cluster::reserve("bare");
    let dockerfile = format!("FROM {}\nENV FLAVOUR=other\n", node_image());
    cluster.docker("build --tag kindrs-test/node:other -").stdin(dockerfile).ok();
    let config = "
networking: {disableDefaultCNI: true, kubeProxyMode: none}
nodes: [{role: control-plane}, {role: worker, image: 'kindrs-test/node:other'}]
";
    cluster.creation("kindrs", config).ok();

    cluster.check("disableDefaultCNI and kubeProxyMode none", || {
        assert_eq!(cluster.readiness(), ["False"; 2]);
        assert_eq!(cluster.get("daemonsets --all-namespaces", ".items[*].metadata.name"), "");
    });
    cluster.check("nodes have their own images", || {
        assert_eq!(cluster.on_node("worker", "echo $FLAVOUR").ok(), "other");
        assert_eq!(cluster.on_node("control-plane", "echo $FLAVOUR").ok(), "");
    });
    cluster.check("systemd leaves the cgroups for a node's first pods alone", || {
        let slice = "kubelet-kubepods-burstable.slice";
        let path = format!("kubelet.slice/kubelet-kubepods.slice/{slice}");
        // The kubelet does this for each new pod. Only cgroup v1 has a tree for `devices`.
        let script = format!(
            "cd /sys/fs/cgroup/devices || cd /sys/fs/cgroup
            systemctl set-property --runtime {slice} CPUWeight=7 && sleep 1 && ls -d {path}"
        );
        assert_eq!(cluster.on_node("worker", &script).ok(), path);
    });
    cluster.check("pods run once the user adds a network", || {
        own_network(&cluster);
    });
}

/// The plainest CNI there is.
fn own_network(cluster: &Cluster) {
    let ipam = json!({ "type": "host-local", "subnet": "10.244.9.0/24" });
    let network = json!({ "cniVersion": "0.3.1", "name": "own", "type": "ptp", "ipam": ipam });
    cluster.on_node("worker", &format!("echo '{network}' >/etc/cni/net.d/own.conf")).ok();
    cluster.load_busybox();
    cluster.start(&[Pod::named("web").on(&cluster.node("worker")).build()]);
    assert!(cluster.get("pod web", ".status.podIP").starts_with("10.244.9."));
}

//! From one control plane to three, and back to one that was not the first.

use serde_json::json;

use crate::support::{Cluster, Pod, assert_contains, claim, deployment, eventually, same, service};

/// The first control plane's patch is for the whole cluster, and has to outlive that node.
const CONFIG: &str = r#"
nodes:
  - role: control-plane
    kubeadmConfigPatches: ["{kind: ClusterConfiguration, apiServer: {extraArgs: {event-ttl: 7h}}}"]
"#;

#[test]
#[ignore = "run by hack/matrix"]
fn control_planes_come_and_go() {
    let cluster = Cluster::reserve("resize");
    cluster.creation("kindrs", CONFIG).ok();
    let kubeconfig = cluster.read("kubeconfig");
    cluster.load_busybox();
    cluster.start(&[
        deployment("web", 2),
        service("web", json!({})),
        claim("data", json!({})),
        Pod::named("keeper").with_claim("data").build(),
    ]);
    cluster.in_pod("keeper", "echo precious >/data/file").ok();
    let uid = cluster.get("deployment web", ".metadata.uid");
    let delete = |node: &str| cluster.kindrs("delete node").arg(cluster.node(node));
    let without_elections = |node| {
        let flags =
            "grep -hE -e --leader-elect=false -e --election-timeout /etc/kubernetes/manifests/*";
        cluster.on_node(node, flags).output().stdout.lines().count()
    };

    cluster.check("a sole control plane holds no elections", || {
        assert_eq!(without_elections("control-plane"), 3);
        cluster.kubectl("get lease kube-scheduler --namespace kube-system").exits(1);
    });
    cluster.check("one becomes three behind the same kubeconfig", || {
        cluster.kindrs("create node --role control-plane --count 2").ok();
        assert_eq!(cluster.read("kubeconfig"), kubeconfig);
        assert_eq!(cluster.readiness(), ["True"; 3]);
        assert_members(&cluster, "control-plane3", 3);
        assert_eq!(["control-plane", "control-plane3"].map(without_elections), [0, 0]);
        cluster.assert_served("keeper", "web");
        assert_eq!(cluster.in_pod("keeper", "cat /data/file").ok(), "precious");
        let objects =
            cluster.kubectl("get configmaps,daemonsets,deployments --all-namespaces -o yaml").ok();
        let first = cluster.node("control-plane");
        assert!(
            !objects.contains(&format!("{first}:6443"))
                && !objects.contains(&format!("value: {first}\n"))
        );
    });
    cluster.load_busybox();
    cluster.check("removals that would break the quorum or the cluster are refused", || {
        cluster.kindrs("stop node").arg(cluster.node("control-plane3")).ok();
        assert_contains(&delete("control-plane2").exits(1).stderr, "quorum");
        assert_contains(
            &cluster.kindrs("create node --role control-plane").exits(1).stderr,
            "is down",
        );
        assert_contains(&delete("external-load-balancer").exits(1).stderr, "no Kubernetes node");
        cluster.kindrs("start node").arg(cluster.node("control-plane3")).ok();
        assert_members(&cluster, "control-plane", 3);
    });
    cluster.check("the first can go", || {
        assert_contains(&delete("control-plane").exits(1).stderr, "the claim default/data");
        delete("control-plane").arg("--delete-volumes").ok();
        assert_eq!(cluster.node_names(), "control-plane2 control-plane3");
        assert_members(&cluster, "control-plane2", 2);
        assert_eq!(cluster.get("deployment web", ".status.readyReplicas"), "2");
    });
    cluster.check("a control plane joins after every address has changed", || {
        let addresses =
            || ["control-plane2", "control-plane3"].map(|node| cluster.node_address(node));
        let old = addresses();
        cluster.kindrs("stop cluster").ok();
        let _squatters = [cluster.squat("kind"), cluster.squat("kind")];
        cluster.kindrs("start cluster").ok();
        assert!(addresses().iter().all(|new| !old.contains(new)));
        cluster.kindrs("create node --role control-plane").ok();
        assert_members(&cluster, "control-plane", 3);
        cluster
            .on_node(
                "control-plane",
                "grep event-ttl=7h /etc/kubernetes/manifests/kube-apiserver.yaml",
            )
            .ok();
    });
    cluster.check("three become one, with every object", || {
        delete("control-plane").arg(cluster.node("control-plane2")).ok();
        assert_eq!(cluster.node_names(), "control-plane3");
        assert_members(&cluster, "control-plane3", 1);
        assert_eq!(cluster.read("kubeconfig"), kubeconfig);
        assert_eq!(cluster.get("deployment web", ".metadata.uid"), uid);
        cluster.start(&[Pod::named("client").build()]);
        cluster.assert_served("client", "web");
        assert_contains(&delete("control-plane3").exits(1).stderr, "last control plane");
    });
    cluster.check("its printed config describes it", || {
        let config = cluster.kindrs("get config").ok();
        assert_contains(&config, "event-ttl");
        assert_contains(&cluster.application(&config).exits(0).stderr, "Nothing to do");
    });
}

/// Waits until etcd has `count` members, and haproxy as many back ends.
#[track_caller]
fn assert_members(cluster: &Cluster, seen_from: &str, count: usize) {
    eventually("etcd", || same(cluster.healthy_etcd_members(seen_from)?, count));
    eventually("haproxy", || {
        let status: serde_json::Value =
            serde_json::from_str(&cluster.kindrs("status -o json").attempt()?).unwrap();
        same(status["loadBalancerBackends"].as_array().unwrap().len(), count)
    });
}

//! The main job on an image that behaves like kind's official ones.

use serde_json::json;

use crate::support::{BUSYBOX, Cluster, Pod, Registry, eventually, no_cache, setting};

/// On workers, the stand-in's entrypoint finds no iptables rules, as under Docker's nftables back end.
const WITHOUT_IPTABLES: &str =
    "files: [{path: /etc/engine-uses-nftables, content: x, nodeSelector: {roles: [worker]}}]";

#[test]
fn the_main_job_works() {
    let cluster = Cluster::reserve("official");
    let registry = Registry::public(&cluster, 5445);
    registry.push(&cluster, BUSYBOX, "app");
    let host = &registry.host;
    let config = format!(
        r#"{}{WITHOUT_IPTABLES}
containerdConfigPatches:
  - |
    [plugins."io.containerd.grpc.v1.cri".registry.mirrors."localhost:5001"]
    endpoint = ["https://{host}"]
    [plugins."io.containerd.grpc.v1.cri".registry.configs."{host}".tls]
    insecure_skip_verify = true
"#,
        include_str!("../../ha.yaml").replace("kind.x-k8s.io/v1alpha4", "kindrs/v1alpha1")
    );
    let image = setting("E2E_OFFICIAL");
    if no_cache().is_empty() {
        cluster.kindrs("build cache --image").arg(&image).ok();
    }
    cluster.creation("kindrs", &config).arg("--image").arg(image).ok();

    cluster.check("pods have routes when create returns", || cluster.assert_pod_routes());
    cluster.check("and the start leaves no trace", || cluster.assert_start_left_no_trace());
    cluster.check("a new node gets routes too", || {
        cluster.kindrs("create node").ok();
        cluster.assert_pod_routes();
    });
    cluster.check("pods pull through the mirror, and reach each other at the first try", || {
        let image = json!({"image": "localhost:5001/app", "imagePullPolicy": "Always"});
        let pod = |node| Pod::named(node).on(&cluster.node(node)).container(image.clone()).build();
        cluster.start(&["worker", "worker4"].map(pod));
        eventually("the server", || {
            cluster.in_pod("worker4", "wget -qO- localhost:8080").attempt()
        });
        let address = cluster.get("pod worker4", ".status.podIP");
        let fetch = format!("timeout 10 wget -qO- http://{address}:8080/");
        assert_eq!(cluster.in_pod("worker", &fetch).ok(), "worker4");
    });
    cluster.check("pods reach the engine's resolver with either firewall back end", || {
        let direct = json!({"dnsPolicy": "Default"});
        let image = json!({"image": "localhost:5001/app", "imagePullPolicy": "Always"});
        let pod = |node| {
            let pod = Pod::named(node).on(&cluster.node(node));
            pod.container(image.clone()).spec(direct.clone()).build()
        };
        let nodes = ["control-plane", "worker2"];
        cluster.start(&nodes.map(pod));
        for node in nodes {
            let lookup = format!("nslookup -type=a {}.", cluster.node("worker3"));
            assert!(cluster.in_pod(node, &lookup).ok().contains(&cluster.node_address("worker3")));
        }
    });
    cluster.check("the load balancer ends by itself although a client holds on", || {
        let watch = cluster.kubectl("get pods --watch -v6").background();
        watch.await_stderr("watch=true");
        let balancer = "external-load-balancer";
        cluster.docker("stop").arg(cluster.node(balancer)).ok();
        assert_ne!(cluster.inspect(balancer, "{{.State.ExitCode}}"), "137");
    });
    cluster.check("delete", || {
        cluster.kindrs("delete cluster").ok();
        assert_eq!(cluster.containers(), [""; 0]);
    });
}

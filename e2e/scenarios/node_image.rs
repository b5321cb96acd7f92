//! Creates with and without speed-ups, cluster DNS, user namespaces, and pod networking across restarts.

use serde_json::json;

use crate::support::{Cluster, Pod, eventually, no_cache, policy, same, service, setting, version};

const PAIR: &str = "nodes: [{role: control-plane}, {role: worker}]";

#[test]
fn our_image_keeps_no_stale_name_owner_or_address() {
    let cluster = Cluster::reserve("node-image");
    let create = cluster.creation("kindrs", PAIR).words("-v 1");
    let created = create.env("KINDRS_SPEEDUPS", "none").env("KINDRS_AGENT", "/absent").exits(0);
    cluster.check("a cluster is healthy without any speed-up", || {
        assert!(!created.stderr.contains("speed-up "), "{created}");
        assert_eq!(cluster.readiness(), ["True"; 2]);
        cluster.assert_healthy();
    });
    cluster.check("a cluster without add-ons gets no agent", || {
        for node in ["control-plane", "worker"] {
            cluster.on_node(node, "test ! -e /usr/local/lib/kindrs-agent").ok();
        }
    });
    cluster.load_busybox();
    let worker = cluster.node("worker");
    cluster.start(&[
        Pod::named("outside").on(&cluster.node("control-plane")).build(),
        Pod::named("free").on(&worker).build(),
    ]);
    cluster.check("a new Service resolves although its name was just denied", || {
        let lookup = "nslookup -type=a late.default.svc.cluster.local.";
        cluster
            .in_pod("free", &format!("for _ in $(seq 10); do {lookup} && exit 1; done; true"))
            .ok();
        cluster.apply(&[service("late", json!({}))]);
        cluster.in_pod("free", &format!("sleep 1; for _ in $(seq 10); do {lookup}; done")).ok();
    });
    cluster.check("a pod in a user namespace owns its files", || user_namespace(&cluster));

    // It calls from its first moment on, and remembers any answer.
    let outside = format!("{}:8080", cluster.get("pod outside", ".status.podIP"));
    let script = format!(
        "httpd -p 8080 -h /www; while :; do timeout 1 wget -qO- http://{outside}/ >>/seen/answers; \
         sleep 0.1; done"
    );
    let mounts = json!([{ "name": "seen", "mountPath": "/seen" }]);
    let vault = Pod::named("vault")
        .on(&worker)
        .container(json!({ "command": ["sh", "-c", script], "volumeMounts": mounts }))
        .spec(json!({ "volumes": [{ "name": "seen", "emptyDir": {} }] }));
    cluster
        .start(&[policy("vault", json!({ "policyTypes": ["Ingress", "Egress"] })), vault.build()]);
    let at = |pod: &str| format!("{}:8080", cluster.get(&format!("pod {pod}"), ".status.podIP"));
    let restart = |count: &str| {
        cluster.docker("restart").arg(&worker).ok();
        eventually("the pods", || {
            let counts = ".items[*].status.containerStatuses[0].restartCount";
            same(cluster.get("pods free vault", counts), format!("{count} {count}"))
        });
    };
    let assert_isolated = || {
        let calls = format!("! timeout 2 wget -qO- http://{}/", at("vault"));
        cluster.in_pod("outside", &calls).ok();
        let own = "wget -qO- http://localhost:8080/; cat /seen/answers";
        assert_eq!(eventually("vault", || cluster.in_pod("vault", own).attempt()), "vault");
    };
    cluster.check("a policy holds after a restart while the network add-on is away", || {
        let rename = |from, to| {
            let ctr = "ctr --namespace k8s.io images";
            let agent = "docker.io/kindrs/agent";
            let script = format!("{ctr} tag {agent}:{from} {agent}:{to}; {ctr} rm {agent}:{from}");
            cluster.on_node("worker", &script).ok()
        };
        rename("local", "away");
        restart("1");
        assert_isolated();
        rename("away", "local");
        cluster.assert_reaches("outside", &at("free"), "free");
        assert_isolated();
    });
    cluster.check("and when that is back before the pods' new addresses are known", || {
        let before = [at("free"), at("vault")];
        restart("2");
        cluster.assert_reaches("free", &outside, "outside");
        assert_isolated();
        assert!(!before.contains(&at("free")) && !before.contains(&at("vault")));
    });
}

/// The pod runs kube-proxy's image, which is preloaded and has a shell.
fn user_namespace(cluster: &Cluster) {
    let script = "read -r _ outer _ </proc/self/uid_map; test $outer != 0; \
                  test -O /etc/passwd; echo >>/etc/passwd";
    let image = format!("registry.k8s.io/kube-proxy:{}", version());
    let pod = Pod::named("mapped")
        .on(&cluster.node("worker"))
        .container(json!({ "image": image, "command": ["sh", "-ec", script] }))
        .spec(json!({ "hostUsers": false, "restartPolicy": "Never" }));
    cluster.apply(&[pod.build()]);
    eventually("the pod to end", || same(cluster.get("pod mapped", ".status.phase"), "Succeeded"));
}

#[test]
fn an_official_image_keeps_to_its_owners_and_pod_ranges() {
    let cluster = Cluster::reserve("ranges");
    let image = setting("E2E_OFFICIAL");
    if no_cache().is_empty() {
        cluster.kindrs("build cache --image").arg(&image).ok();
    }
    let created = cluster.creation("kindrs", PAIR).words("-v 1 --image").arg(image).exits(0);
    if no_cache().is_empty() && !cluster.is_on_podman() {
        for name in ["seed", "prepared-images"] {
            cluster.check(&format!("a create after build cache uses the speed-up {name}"), || {
                assert!(created.used_speedup(name), "{created}");
            });
        }
    }
    cluster.load_busybox();
    cluster.check("a pod in a user namespace owns its files", || user_namespace(&cluster));

    // Without the last number of its addresses.
    let range = |node: &str| {
        let range = cluster.get(&format!("node {}", cluster.node(node)), ".spec.podCIDR");
        range.trim_end_matches("0/24").to_owned()
    };
    let assert_own_range = |node: &str| {
        cluster.start(&[Pod::named(node).on(&cluster.node(node)).build()]);
        let address = cluster.get(&format!("pod {node}"), ".status.podIP");
        assert!(address.starts_with(&range(node)), "{address} on {node}");
    };
    let address = cluster.node_address("worker");
    cluster.check("a new node with a stopped node's address has its own range", || {
        cluster.kindrs("stop node").arg(cluster.node("worker")).ok();
        let joined = cluster.kindrs("-v 1 create node").exits(0);
        assert!(joined.used_speedup("joined-network"), "{joined}");
        assert_eq!(cluster.node_address("worker2"), address);
        assert_own_range("worker2");
    });
    cluster.check("with a NetworkPolicy, a new node's pods wait for the add-on", || {
        cluster.apply(&[policy("absent", json!({}))]);
        let joined = cluster.kindrs("-v 1 create node").exits(0);
        assert!(!joined.used_speedup("joined-network"), "{joined}");
    });
    cluster.check("and so has one that gets such an address without kindrs", || {
        cluster.docker("kill").arg(cluster.node("worker2")).ok();
        cluster.docker("start").arg(cluster.node("worker")).ok();
        assert_eq!(cluster.node_address("worker"), address);
        let mistaken = format!("grep -F {} /etc/cni/net.d/10-kindnet.conflist", range("worker2"));
        eventually("the add-on's mistake", || cluster.on_node("worker", &mistaken).attempt());
        assert_own_range("worker");
    });
}

//! Clusters that last: stop, start, restarts at new addresses, certificates and status.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{
    BUSYBOX, Cluster, Pod, Squatters, assert_contains, claim, eventually, same, service, setting,
};

const HA: &str =
    "nodes: [{role: control-plane}, {role: control-plane}, {role: control-plane}, {role: worker}]";
const NODES: [&str; 4] = ["control-plane", "control-plane2", "control-plane3", "worker"];
const NETWORK: &str = "KIND_EXPERIMENTAL_DOCKER_NETWORK";

/// An HA cluster with an object, volume data, and two pods on different nodes.
struct Lived {
    cluster: Cluster,
    network: &'static str,
    kubeconfig: String,
}

impl Lived {
    fn create(cluster: Cluster, network: &'static str) -> Self {
        cluster.creation("kindrs", HA).env(NETWORK, network).ok();
        cluster.load_busybox();
        cluster.start(&[
            claim("data", json!({})),
            service("server", json!({})),
            Pod::named("server").on(&cluster.node("worker")).with_claim("data").build(),
            Pod::named("client").on(&cluster.node("control-plane2")).build(),
        ]);
        cluster.kubectl("create configmap kept --from-literal answer=42").ok();
        cluster.in_pod("server", "echo precious >/data/file").ok();
        Self { kubeconfig: cluster.read("kubeconfig"), cluster, network }
    }

    fn addresses(&self) -> Vec<String> {
        let address = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}";
        NODES.map(|node| self.cluster.inspect(node, address)).into()
    }

    fn docker_on_all(&self, words: &str) {
        self.cluster.docker(words).words(&self.cluster.containers().join(" ")).ok();
    }

    fn assert_moved_from(&self, old: &[String]) {
        let new = self.addresses();
        assert!(new.iter().all(|new| !old.contains(new)), "{old:?} became {new:?}");
    }

    /// Uses no kindrs command.
    fn assert_whole(&self) {
        let cluster = &self.cluster;
        for node in &NODES[..3] {
            eventually("three healthy etcd members", || {
                same(cluster.healthy_etcd_members(node)?, 3)
            });
        }
        cluster.assert_reaches("client", "server.default.svc.cluster.local", "server");
        assert_eq!(cluster.in_pod("server", "cat /data/file").ok(), "precious");
        assert_eq!(cluster.get("configmap kept", ".data.answer"), "42");
        assert_eq!(cluster.read("kubeconfig"), self.kubeconfig);
        let reported =
            cluster.get("nodes", r#".items[*].status.addresses[?(@.type=="InternalIP")].address"#);
        assert_eq!(reported, self.addresses().join(" "));
        self.assert_kubelets_are_trusted();
    }

    fn assert_kubelets_are_trusted(&self) {
        let pki = "/etc/kubernetes/pki";
        let login = format!(
            "--cert {pki}/apiserver-kubelet-client.crt --key {pki}/apiserver-kubelet-client.key"
        );
        for address in self.addresses() {
            let status = |login: &str| {
                let curl = format!(
                    "curl -sS -o /dev/null -w '%{{http_code}}' --cacert {pki}/ca.crt {login} \
                     https://{address}:10250/metrics"
                );
                self.cluster.on_node("control-plane", &curl).ok()
            };
            assert_eq!((status(&login), status("")), ("200".into(), "401".into()), "{address}");
        }
    }

    fn kill_and_move(&self) -> Squatters<'_> {
        let old = self.addresses();
        self.docker_on_all("kill");
        let squatters = self.cluster.squat(self.network);
        for container in self.cluster.containers().iter().rev() {
            self.cluster.docker("start").arg(container).ok();
        }
        self.assert_moved_from(&old);
        self.assert_whole();
        squatters
    }

    fn status(&self, exit_code: i32) -> Value {
        serde_json::from_str(&self.cluster.kindrs("status -o json").exits(exit_code).stdout)
            .unwrap()
    }
}

fn column<'a>(status: &'a Value, list: &str, field: &str) -> Vec<&'a Value> {
    status[list].as_array().unwrap().iter().map(|row| &row[field]).collect()
}

#[test]
#[ignore = "run by hack/matrix"]
fn an_ha_cluster_lasts() {
    let lived = Lived::create(Cluster::reserve("lasts"), "kind");
    let cluster = &lived.cluster;

    cluster.check("kubelets have certificates from the CA and refuse strangers", || {
        lived.assert_kubelets_are_trusted();
    });
    cluster.check("status describes a healthy cluster", || healthy_status(&lived));
    cluster.check("get config gives a config for the same cluster", || {
        let config = cluster.kindrs("get config").ok();
        let plan = cluster.run("kindrs").words("create cluster --dry-run -o json --config -");
        let plan = plan.stdin(config).json();
        assert_eq!(
            json!(column(&plan, "nodes", "name")),
            json!(NODES.map(|node| cluster.node(node)))
        );
        assert_eq!(plan["nodes"][0]["image"], cluster.inspect("worker", "{{.Config.Image}}"));
    });
    cluster.check("starting what runs does nothing", || {
        let started = cluster.inspect("worker", "{{.State.StartedAt}}");
        assert_contains(&cluster.kindrs("start cluster").exits(0).stderr, "already running");
        assert_eq!(cluster.inspect("worker", "{{.State.StartedAt}}"), started);
    });
    cluster.check("single nodes stop, start and restart", || single_nodes(&lived));
    cluster.check("it recovers by itself at new addresses", || drop(lived.kill_and_move()));
    cluster.check("it stops cleanly and is usable when start returns", || stop_and_start(&lived));
    cluster.check("a start that is killed leaves no coarse timers", || killed_start(&lived));
    cluster.check("renewal replaces every certificate but the CA's", || renewal(&lived));
}

fn healthy_status(lived: &Lived) {
    let status = lived.status(0);
    assert_eq!(column(&status, "etcd", "healthy"), [true; 3]);
    assert_eq!(
        column(&status, "etcd", "leader").iter().filter(|leads| ***leads == true).count(),
        1
    );
    assert_eq!(column(&status, "loadBalancerBackends", "up"), [true; 3]);
    let worker = &status["nodes"][3];
    assert_eq!((&worker["role"], &worker["ready"]), (&json!("worker"), &json!(true)));
    assert_eq!(worker["addresses"][0], lived.addresses()[3]);
    let kubelet = ".items[0].status.nodeInfo.kubeletVersion";
    assert_eq!(worker["version"], lived.cluster.get("nodes", kubelet));
    assert!(
        worker["memoryBytes"].as_u64() > Some(1 << 20) && worker["cpuCores"].as_f64() > Some(0.0)
    );
    assert_contains(&lived.cluster.kindrs("status").ok(), "3 of 3 healthy");
}

fn single_nodes(lived: &Lived) {
    let cluster = &lived.cluster;
    let [first, _, third, worker] = NODES.map(|node| cluster.node(node));
    cluster.run("kindrs").words("stop node").arg(&first).ok();
    eventually("a write", || cluster.kubectl("annotate --overwrite configmap kept a=b").attempt());
    let status = lived.status(1);
    assert_eq!(status["nodes"][0]["state"], "exited");
    assert_eq!(column(&status, "etcd", "healthy"), [false, true, true]);

    // A frozen node answers nothing, and with it the quorum is gone.
    cluster.docker("pause").arg(&third).ok();
    let status = lived.status(1);
    cluster.docker("unpause").arg(&third).ok();
    assert_eq!(column(&status, "etcd", "healthy"), [false; 3]);

    cluster.kindrs("start node").arg(&first).ok();
    let boot = cluster.inspect("worker", "{{.State.StartedAt}}");
    cluster.kindrs("restart node").arg(&worker).ok();
    assert_ne!(cluster.inspect("worker", "{{.State.StartedAt}}"), boot);
    lived.assert_whole();
    assert_contains(&cluster.kindrs("stop node nonesuch").exits(1).stderr, "no node named");
}

fn stop_and_start(lived: &Lived) {
    let cluster = &lived.cluster;
    cluster.kindrs("stop cluster").ok();
    for node in NODES.iter().chain(&["external-load-balancer"]) {
        let end = cluster.inspect(node, "{{.State.Status}} {{.State.ExitCode}}");
        assert!(end.starts_with("exited") && end != "exited 137", "{node} was killed: {end}");
    }
    assert_eq!(lived.status(1)["healthy"], false);
    assert_contains(&cluster.kindrs("stop cluster").exits(0).stderr, "already stopped");

    cluster.kindrs("start cluster").ok();
    // No second try: start has promised that this works.
    assert_eq!(cluster.readiness(), ["True"; 4]);
    let ask = "run ask --rm --attach --quiet --restart Never --image-pull-policy Never --image";
    let ask = cluster
        .kubectl(ask)
        .arg(BUSYBOX)
        .words("-- nslookup -type=a kubernetes.default.svc.cluster.local");
    assert_contains(&ask.ok(), "10.96.0.1");
    lived.assert_whole();
}

fn killed_start(lived: &Lived) {
    let cluster = &lived.cluster;
    let slack = |node| cluster.on_node(node, "cat /proc/1/timerslack_ns").attempt();
    let usual = slack("worker").unwrap();
    cluster.kindrs("stop cluster").ok();
    let mut start = cluster.kindrs("start cluster").background();
    for node in NODES {
        eventually("coarse timers", || same(slack(node)?, "5000000"));
    }
    start.end_with("KILL");
    for node in NODES {
        eventually("the usual timers", || same(slack(node)?, usual.as_str()));
    }
    lived.assert_whole();
    cluster.assert_start_left_no_trace();
}

fn renewal(lived: &Lived) {
    let cluster = &lived.cluster;
    let expiries = || {
        let status = lived.status(0);
        let rows = status["certificates"].as_array().unwrap().iter();
        rows.map(Value::to_string).collect::<BTreeSet<_>>()
    };
    // What a client is shown, not what is on disk.
    let served = || {
        ["6443", "2379", "10250"].map(|port| {
            let curl = format!("curl -kv https://127.0.0.1:{port} 2>&1 | grep 'expire date'");
            let login =
                "--cert /etc/kubernetes/pki/etcd/peer.crt --key /etc/kubernetes/pki/etcd/peer.key";
            cluster.on_node("control-plane", &curl.replace("-kv", &format!("-kv {login}"))).ok()
        })
    };
    let before = expiries();
    let served_before = served();
    cluster.kindrs("renew certs").ok();
    let kept: Vec<_> = expiries().intersection(&before).cloned().collect();
    assert!(kept.len() == 3 && kept.iter().all(|row| row.contains("pki/ca.crt")), "{kept:?}");
    assert!(served().iter().zip(served_before).all(|(new, old)| *new != old));
    assert_ne!(cluster.read("kubeconfig"), lived.kubeconfig);
    cluster.assert_reaches("client", "server", "server");
    lived.assert_kubelets_are_trusted();
}

#[test]
#[ignore = "part of hack/matrix"]
fn a_cluster_with_etcd_in_memory_is_not_stopped() {
    let patch = "kubeadmConfigPatches: ['{kind: ClusterConfiguration, etcd: {local: {dataDir: /tmp/etcd}}}']";
    let cluster = Cluster::reserve("volatile");
    cluster.creation("kindrs", patch).words("--wait 0s").ok();
    assert_contains(&cluster.kindrs("stop cluster").exits(1).stderr, "in memory");
    assert_eq!(cluster.inspect("control-plane", "{{.State.Status}}"), "running");
}

#[test]
#[ignore = "restarts the engine; part of hack/matrix"]
fn on_kinds_network_and_across_an_engine_restart() {
    let network = "e2e-made-by-kind";
    let cluster = Cluster::reserve("reboot");
    // kind makes the network first, then fails on an image that is no node.
    cluster.docker("network rm").arg(network).output();
    let kind = cluster.run(setting("REAL_KIND_0_27")).env(NETWORK, network);
    kind.words("create cluster --name e2e-network --image").arg(BUSYBOX).exits(1);
    cluster.docker("network inspect").arg(network).ok();

    let stopped = Cluster::reserve("asleep");
    stopped.creation("kindrs", "networking: {apiServerPort: -1}").ok();
    stopped.kindrs("stop cluster").ok();

    let lived = Lived::create(cluster, network);
    // The squatters do not come back, so the nodes move a second time.
    let _squatters = lived.kill_and_move();
    let old = lived.addresses();
    for command in ["down", "up"] {
        crate::support::Cmd::new(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/engine"))
            .arg(command)
            .ok();
    }
    lived.assert_moved_from(&old);
    lived.assert_whole();

    assert_eq!(stopped.inspect("control-plane", "{{.State.Status}}"), "exited");
    stopped.kindrs("start cluster").ok();
    assert_eq!(
        stopped.readiness(),
        ["True"],
        "the kubeconfig follows a port that the engine chose"
    );
}

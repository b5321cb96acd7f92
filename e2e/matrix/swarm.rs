//! One cluster across several engines.

use serde_json::{Value, json};

use crate::checks::interrupts::Interrupter;
use crate::support::{
    BUSYBOX, Cluster, Pod, Swarm, assert_contains, claim, deployment, eventually, node_image,
    old_image, same, service,
};

const PAIR: &str = "nodes: [{}, {role: worker, engine: b}]\n";
const HA: &str = "nodes: [{replicas: 3}, {role: worker, replicas: 3}]\n";

/// Each container as `node@engine`.
fn placement(cluster: &Cluster) -> String {
    let rows = cluster.kindrs("get nodes --output json").json();
    let text = |row: &Value, field| row[field].as_str().unwrap().replace(&cluster.node(""), "");
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| format!("{}@{}", text(row, "name"), text(row, "engine")))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Starts the pods `client` and `web` on these nodes.
fn assert_traffic_crosses(cluster: &Cluster, from: &str, to: &str) {
    cluster.load_busybox();
    let pod = |name, node| Pod::named(name).on(&cluster.node(node)).build();
    cluster.start(&[pod("client", from), pod("web", to), service("web", json!({}))]);
    let web = cluster.get("pod web", ".status.podIP");
    cluster.assert_reaches("client", &format!("{web}:8080"), "web");
    cluster.assert_reaches("client", "web", "web");
    let mtu = |words| cluster.kindrs("exec").arg(from).arg("--").words(words).ok();
    let mtu = mtu("cat /sys/class/net/eth0/mtu");
    assert_eq!(cluster.in_pod("client", "cat /sys/class/net/eth0/mtu").ok(), mtu);
    let fill = "head -c 3000000 /dev/urandom | tee /www/large | md5sum";
    let fetch = "timeout 60 wget -qO- http://web/large | md5sum";
    assert_eq!(cluster.in_pod("web", fill).ok(), cluster.in_pod("client", fetch).ok());
}

#[test]
#[ignore = "part of hack/matrix"]
fn two_engines_hold_one_cluster_and_keep_nothing_of_it() {
    let (swarm, cluster) = (Swarm::up(2), Cluster::reserve("pair"));
    let before = cluster.traces();
    cluster.creation("kindrs", &swarm.config(PAIR)).ok();
    cluster.check("each engine has its node, and finds the other's", || {
        assert_eq!(placement(&cluster), "control-plane@a worker@b");
        assert!(swarm.contents('b').contains(&cluster.node("worker")));
        let status = cluster.kindrs("status").env("DOCKER_HOST", Swarm::host('b')).ok();
        assert_contains(&status, &cluster.node("control-plane"));
    });
    cluster.check("pods and Services are reached across engines, with full-size packets", || {
        assert_traffic_crosses(&cluster, "control-plane", "worker");
    });
    cluster.kindrs("delete cluster").ok();
    swarm.assert_empty();
    assert_eq!(cluster.traces(), before);
}

#[test]
#[ignore = "part of hack/matrix"]
fn the_overlay_is_encrypted_or_the_cluster_is_refused() {
    let (swarm, cluster) = (Swarm::up(2), Cluster::reserve("sealed"));
    let creation = cluster.creation("kindrs", &swarm.encrypted_config(PAIR));
    if swarm.can_encrypt() {
        creation.ok();
        assert_traffic_crosses(&cluster, "control-plane", "worker");
        let overlay = swarm.docker('a', "network ls --quiet --filter name=kindrs-overlay").ok();
        let options = swarm.docker('a', "network inspect --format {{.Options}}").arg(overlay).ok();
        assert_contains(&options, "encrypted");
        cluster.kindrs("delete cluster").ok();
    } else {
        let said = creation.exits(1).stderr;
        println!("{said}");
        assert_contains(&said, "`encryptOverlay: false`");
    }
    swarm.assert_empty();
}

#[test]
#[ignore = "run by hack/matrix"]
fn engines_are_checked_and_an_interrupt_leaves_nothing() {
    let (swarm, cluster) = (Swarm::up(3), Cluster::reserve("apart"));
    let (config, before) = (swarm.config(HA), cluster.traces());
    cluster.write("c.yaml", &config);
    cluster.check("engines outside a swarm are refused, with commands that work", || {
        swarm.script("apart").ok();
        let said = cluster.creation("kindrs", &config).exits(1).stderr;
        assert_contains(&said, "4789/udp");
        assert_eq!(swarm.docker('a', "info --format {{.Swarm.LocalNodeState}}").ok(), "inactive");
        let commands = said.lines().filter(|line| line.trim_start().starts_with("docker "));
        commands.for_each(|line| drop(cluster.run("sh").arg("-c").arg(line).ok()));
        let report = cluster.kindrs("doctor -f c.yaml").ok();
        for part in ["c: Docker", "are in one swarm", "full-size packets pass"] {
            assert_contains(&report, part);
        }
    });
    cluster.check("doctor finds a firewall between two engines", || {
        let rule = |verb| {
            let words = format!("iptables {verb} INPUT -s 198.18.0.2 -p udp --dport 4789 -j DROP");
            swarm.on_machine('c', &words).ok()
        };
        rule("-I");
        let report = cluster.kindrs("doctor -f c.yaml").output().stdout;
        rule("-D");
        assert_contains(&report, "do not pass from b to c, from c to b\n");
    });
    cluster.check("an engine that does not answer is named", || {
        let config = config.replace(&Swarm::host('c'), "tcp://198.18.0.3:9");
        let said = cluster.creation("kindrs", &config).exits(1).stderr;
        assert_contains(&said, "the engine c does not answer");
        let report = cluster.kindrs("doctor -f -").stdin(config).exits(1).stdout;
        assert_contains(&report, "the engine c does not answer");
        assert_contains(&report, "b: Docker");
    });
    cluster.check("a dry run shows the placement", || {
        let plan = cluster.kindrs("create cluster -f c.yaml --dry-run --output json").json();
        let engines = plan["containers"].as_array().unwrap().iter().map(|one| &one["engine"]);
        assert_eq!(engines.collect::<Vec<_>>(), ["a", "b", "c", "a", "b", "c", "a"]);
    });
    swarm.assert_empty();
    cluster.check("an interrupted creation leaves nothing on any engine", || {
        cluster.kindrs("build cache -f c.yaml").ok();
        let mut interrupter = Interrupter::new();
        for within_secs in [0.5, 1.0, 1.0, 2.0, 3.0, 6.0, 12.0] {
            assert!(!interrupter.strike(cluster.creation("kindrs", &config), within_secs));
            swarm.assert_empty();
            assert_eq!(cluster.traces(), before);
        }
        let mut late = cluster.creation("kindrs", &config).background();
        let has_worker = || swarm.contents('c').contains(&cluster.node("worker3"));
        eventually("the last node", || same(has_worker(), true));
        assert_eq!(late.end_with("INT"), Some(1));
        swarm.assert_empty();
        assert_eq!(cluster.traces(), before);
    });
}

#[test]
#[ignore = "run by hack/matrix"]
fn every_command_works_across_engines_or_is_refused() {
    let (swarm, cluster) = (Swarm::up(3), Cluster::reserve("commands"));
    cluster.write("kept.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: set-up}}");
    let setup = format!("setup: [images: [{BUSYBOX}], manifests: [kept.yaml]]\n");
    let config =
        |nodes: &str| swarm.config(&format!("{nodes}{setup}ingress: {{listenAddress: 0.0.0.0}}\n"));
    let create =
        cluster.creation("kindrs", &config(PAIR)).words("--cache --image").arg(old_image());
    assert_contains(&create.exits(0).stderr, "setup cache does not work across");
    cluster.kubectl("get configmap set-up").ok();
    assert_traffic_crosses(&cluster, "control-plane", "worker");
    cluster.store_data("worker");
    cluster.check("a worker joins on another engine, with the loaded images, and leaves", || {
        cluster.kindrs("create node --engine c").ok();
        assert_eq!(placement(&cluster), "control-plane@a worker@b worker2@c");
        cluster.start(&[Pod::named("far").on(&cluster.node("worker2")).build()]);
        cluster.assert_reaches("far", "web", "web");
        cluster.kubectl("delete pod far").ok();
        cluster.kindrs("delete node").arg(cluster.node("worker2")).ok();
        assert_eq!(cluster.node_names(), "control-plane worker");
        assert_eq!(swarm.docker('c', "ps --all --quiet").ok(), "");
        assert_contains(&cluster.kindrs("create node --engine d").exits(1).stderr, "no engine");
    });
    cluster.check("ports and Ingresses are published on the first engine", || {
        let said = cluster.kindrs("create port 0.0.0.0:18080:svc/web").exits(0).stderr;
        assert_contains(&said, &format!("on {}", Swarm::address('a')));
        cluster.assert_shows(&format!("http://{}:18080", Swarm::address('a')), "web");
        cluster.kubectl("create ingress web --rule /*=web:80").ok();
        cluster.assert_shows(&format!("http://{}", Swarm::address('a')), "web");
    });
    cluster.check("faults reach the other engine, and heal", || {
        let (worker, web) = (cluster.node("worker"), cluster.get("pod web", ".status.podIP"));
        let web = format!("{web}:8080");
        cluster.kindrs("fault partition").arg(&worker).ok();
        cluster.assert_open("client", &[], &[&web]);
        cluster.kindrs("fault freeze").arg(&worker).ok();
        assert_eq!(swarm.docker('b', "inspect -f {{.State.Status}}").arg(&worker).ok(), "paused");
        cluster.kindrs("fault heal").ok();
        cluster.assert_open("client", &[&web], &[]);
    });
    cluster.check("logs come from every engine, and the printed config matches", || {
        cluster.kindrs("export logs logs").ok();
        assert_ne!(cluster.read(&format!("logs/{}/kubelet.log", cluster.node("worker"))), "");
        let printed = cluster.kindrs("get config").ok();
        assert_contains(&cluster.application(&printed).exits(0).stderr, "Nothing to do");
    });
    cluster.check("snapshots and moves are refused, and a shared claim says why it waits", || {
        assert_contains(&cluster.kindrs("create snapshot s").exits(1).stderr, "do not work across");
        let moved = config(&PAIR.replace("engine: b", "engine: c"));
        assert_contains(&cluster.application(&moved).exits(1).stderr, "`engine` of");
        let shared = claim("shared", json!({"accessModes": ["ReadWriteMany"]}));
        cluster.apply(&[shared, Pod::named("sharer").with_claim("shared").build()]);
        eventually("the reason", || {
            same(cluster.get("events", ".items[*].message").contains("on one engine"), true)
        });
        cluster.kubectl("delete pod/sharer pvc/shared --wait=false").ok();
    });
    cluster.check("it stops and starts", || {
        cluster.kindrs("stop cluster").ok();
        "abc".chars().for_each(|engine| assert_eq!(swarm.docker(engine, "ps --quiet").ok(), ""));
        cluster.kindrs("start cluster").ok();
        cluster.assert_data_kept();
        cluster.assert_shows(&format!("http://{}:18080", Swarm::address('a')), "web");
    });
    cluster.check("it is upgraded", || {
        cluster.kindrs("upgrade cluster --image").arg(node_image()).within_minutes(15).ok();
        let versions = cluster.get("nodes", ".items[*].status.nodeInfo.kubeletVersion");
        assert_eq!(versions.matches(crate::support::version()).count(), 2, "{versions}");
        cluster.assert_data_kept();
    });
    cluster.check("apply adds control planes on the other engines, and replaces a worker", || {
        let nodes = "nodes: [{replicas: 3}, {role: worker, resources: {memory: 2Gi}}]\n";
        cluster.application(&config(nodes)).ok();
        assert_eq!(
            placement(&cluster),
            "control-plane@a control-plane2@b control-plane3@c worker@b external-load-balancer@a"
        );
        cluster.assert_data_kept();
        eventually("a healthy status", || cluster.kindrs("status").attempt());
    });
    cluster.kindrs("delete cluster").env("DOCKER_HOST", Swarm::host('c')).ok();
    swarm.assert_empty();
}

/// Powers an engine off, writes meanwhile, and takes the engine back.
fn outage(swarm: &Swarm, cluster: &Cluster, (lost, nodes): (char, [&str; 2])) {
    let write = |moment| format!("create configmap {moment}-{lost}");
    cluster.kubectl(&write("before")).ok();
    swarm.power_off(lost);
    let (away, unknown) = (format!("the engine {lost} does not answer"), cluster.node(nodes[1]));
    let status = cluster.kindrs("status --output json").exits(1);
    assert_contains(&status.stderr, &away);
    let status: Value = serde_json::from_str(&status.stdout).unwrap();
    let row = status["nodes"].as_array().unwrap().iter().find(|row| row["name"] == *unknown);
    assert_eq!(row.unwrap()["state"], "unknown");
    assert_contains(&cluster.kindrs("delete workers").exits(1).stderr, &away);
    assert!(!cluster.kindrs("prune --older-than 1s --dry-run").ok().contains(&cluster.name));
    assert_contains(&cluster.kindrs("get config").ok(), &format!("engine: {lost}"));

    cluster.kindrs("export kubeconfig").ok();
    eventually("a write", || {
        cluster.kubectl("--request-timeout 5s").words(&write("during")).attempt()
    });
    eventually("just that engine's nodes to be lost", || {
        let table = cluster.kubectl("get nodes --no-headers --request-timeout 5s").attempt()?;
        let down = table.lines().filter(|row| row.contains("NotReady"));
        let down: Vec<_> = down.filter_map(|row| row.split(' ').next()).collect();
        same(down, nodes.map(|node| cluster.node(node)))
    });
    let fetch = "for i in $(seq 10); do timeout 3 wget -qO- http://app/; done";
    eventually("the Service to answer every time", || cluster.in_pod("client", fetch).attempt());

    swarm.bring_back();
    // Docker tries only once to put a container back on an overlay, and now and then times out.
    let has_failed = |node: &str| {
        eventually("Docker to start a node", || {
            let inspect = swarm.docker(lost, "inspect -f {{.State.Status}}:{{.State.Error}}");
            match inspect.arg(cluster.node(node)).attempt()? {
                state if state.starts_with("exited:attaching to network failed") => Ok(true),
                state => same(state, "running:").map(|()| false),
            }
        })
    };
    if nodes.map(has_failed).contains(&true) {
        println!("Docker left a node of {lost} stopped");
        cluster.kindrs("start cluster").ok();
    }
    eventually("a healthy status", || cluster.kindrs("status").attempt());
    cluster.kindrs("export kubeconfig").ok();
    cluster.kubectl(&format!("get configmap before-{lost} during-{lost}")).ok();
    assert_eq!(cluster.healthy_etcd_members(nodes[0]), Ok(3));
    eventually("every pod to be reached again", || {
        let addresses = cluster.get("pods -l app=app", ".items[*].status.podIP");
        let fetch = format!("for ip in {addresses}; do timeout 3 wget -qO- $ip:8080; done");
        same(cluster.in_pod("client", &fetch).attempt()?.lines().count(), 3)
    });
    cluster.assert_data_kept();
}

#[test]
#[ignore = "run by hack/matrix"]
fn a_cluster_outlives_a_lost_engine_and_takes_it_back() {
    let (swarm, cluster) = (Swarm::up(3), Cluster::reserve("outage"));
    let before = cluster.traces();
    cluster.creation("kindrs", &swarm.config(HA)).ok();
    assert_traffic_crosses(&cluster, "worker3", "worker2");
    cluster.apply(&[deployment("app", 3), service("app", json!({}))]);
    cluster.kubectl("rollout status deployment/app --timeout 120s").ok();
    cluster.store_data("worker");
    cluster.check("CoreDNS runs on two engines", || {
        let nodes =
            cluster.get("pods -n kube-system -l k8s-app=kube-dns", ".items[*].spec.nodeName");
        let zones = cluster.get(
            &format!("nodes {nodes}"),
            r".items[*].metadata.labels.topology\.kubernetes\.io/zone",
        );
        assert!(zones.split_once(' ').is_some_and(|(one, other)| one != other), "{zones}");
    });
    cluster.check("the engine with the load balancer and the swarm's manager", || {
        outage(&swarm, &cluster, ('a', ["control-plane", "worker"]));
    });
    cluster.check("another engine", || {
        outage(&swarm, &cluster, ('b', ["control-plane2", "worker2"]));
    });
    cluster.check("delete says what is left, and a second one finishes", || {
        swarm.power_off('c');
        let said = cluster.kindrs("delete cluster").exits(1).stderr;
        assert_contains(&said, "its containers on c are left");
        "ab".chars().for_each(|engine| assert_eq!(swarm.docker(engine, "ps -aq").ok(), ""));
        swarm.bring_back();
        cluster.kindrs("delete cluster").ok();
        swarm.assert_empty();
        assert_eq!(cluster.traces(), before);
    });
}

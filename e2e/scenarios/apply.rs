//! `apply`, and the commands that work on the worker plane.

use std::net::TcpListener;

use serde_json::json;

use crate::support::{
    BUSYBOX, Cluster, Cmd, Pod, assert_contains, claim, deployment, eventually, same, service,
};

/// One control plane, a worker with these fields, and `others` more.
fn config(worker: &str, others: usize) -> String {
    format!(
        "nodes: [{{role: control-plane}}, {{role: worker, {worker}}}{}]",
        ", {role: worker}".repeat(others)
    )
}

fn port(host: u16) -> String {
    format!(
        "extraPortMappings: [{{containerPort: 30080, hostPort: {host}, listenAddress: 127.0.0.1}}]"
    )
}

#[test]
fn a_cluster_follows_its_config() {
    let cluster = Cluster::reserve("apply");
    let volumes = || cluster.volumes();
    let volumes_before = volumes();
    let first = config("labels: {old: a, kept: a}", 0);
    assert_eq!(
        cluster.application(&first).ok(),
        "create e2e-apply-control-plane\ncreate e2e-apply-worker"
    );
    cluster.load_busybox();
    cluster.start(&[
        deployment("web", 2),
        service("web", json!({"type": "NodePort", "ports": [{"port": 80, "targetPort": 8080, "nodePort": 30080}]})),
        claim("data", json!({})),
        Pod::named("keeper").on(&cluster.node("worker")).with_claim("data").build(),
    ]);
    cluster.in_pod("keeper", "echo precious >/data/file").ok();

    cluster.check("a second run, a dry run and a refusal touch nothing", || {
        untouched(&cluster, &first)
    });
    cluster.check("labels change in place, and missing nodes are made", || {
        let ids = cluster.container_ids();
        cluster.kubectl("label node").arg(cluster.node("worker")).arg("theirs=a").ok();
        cluster.application(&config("labels: {kept: b}", 2)).ok();
        assert!(cluster.container_ids().starts_with(&ids));
        assert_eq!(cluster.readiness(), ["True"; 4]);
        let worker = format!("node {}", cluster.node("worker"));
        let label = |key| cluster.get(&worker, &format!(".metadata.labels.{key}"));
        assert_eq!(["old", "kept", "theirs"].map(label), ["", "b", "a"]);
    });
    cluster.load_busybox();
    cluster.check("restart workers goes on past a stopped one", || restart_workers(&cluster));
    cluster.check("ports and mounts change, and stopped nodes start", || new_container(&cluster));
    cluster.check("a container that cannot start gives way to the old one", || {
        let (_taken, ids) =
            (TcpListener::bind("127.0.0.1:18091").unwrap(), cluster.container_ids());
        assert_contains(&cluster.application(&config(&port(18091), 2)).exits(1).stderr, "in use");
        assert_eq!(cluster.container_ids(), ids);
        assert_serves(&cluster, 18090);
    });
    cluster.check("a node that cannot join is taken back", || {
        let (containers, config) = (cluster.containers(), cluster.kindrs("get config").ok());
        assert_contains(
            &cluster.kindrs("create node --image").arg(BUSYBOX).exits(1).stderr,
            "not a node image",
        );
        assert_eq!((cluster.containers(), cluster.kindrs("get config").ok()), (containers, config));
    });
    cluster.check("a drain respects a disruption budget", || budget(&cluster));
    cluster.check("removing nodes takes --prune", || {
        let smaller = config(&port(18090), 1);
        assert_contains(&cluster.application(&smaller).exits(1).stderr, "--prune");
        let labelled = smaller.replace("control-plane", "control-plane, labels: {a: b}");
        let plan = cluster.application(&labelled).words("--prune --workers-only").ok();
        assert_eq!(plan, "remove e2e-apply-worker3");
        assert_eq!(cluster.node_names(), "control-plane worker worker2");
        eventually("its route to go", || {
            same(cluster.on_node("worker", "ip route | grep -c '10.244.* via'").attempt()?, "2")
        });
    });
    cluster.check("one command at a time, and a killed one is tidied up", || killed(&cluster));
    cluster.check("delete workers spares the control plane", || {
        cluster.kindrs("stop node").arg(cluster.node("worker2")).ok();
        let report = cluster.kindrs("delete workers --delete-volumes").exits(0).stderr;
        assert_contains(&report, "deleted e2e-apply-worker\n");
        assert_contains(&report, "deleted e2e-apply-worker2\n");
        assert_eq!(cluster.node_names(), "control-plane");
        assert_eq!(cluster.containers(), [cluster.node("control-plane")]);
        cluster.kubectl("rollout status --timeout 120s deployment/web").ok();
    });
    cluster.check("delete leaves no volume", || {
        cluster.kindrs("delete cluster").ok();
        assert_eq!(volumes(), volumes_before);
    });
}

fn untouched(cluster: &Cluster, first: &str) {
    let ids = cluster.container_ids();
    assert_contains(&cluster.application(first).exits(0).stderr, "Nothing to do");
    assert_eq!(
        cluster.application(&config(&port(18090), 1)).arg("--dry-run").ok(),
        "update e2e-apply-worker: extraPortMappings, labels (restarts the node)
         + extraPortMappings: 127.0.0.1:18090:30080/tcp
         - labels.kept: a
         - labels.old: a
create e2e-apply-worker2"
    );
    let relabelled = cluster.application(&config("labels: {old: a, kept: b}", 0)).arg("--dry-run");
    assert_contains(&relabelled.ok(), "~ labels.kept: a → b");
    let impossible = config("image: other", 1) + "\nnetworking: {podSubnet: 10.9.0.0/16}";
    let refusal = cluster.application(&impossible).exits(1).stderr;
    for part in ["`networking.podSubnet`", "`image` of e2e-apply-worker", "upgrade cluster"] {
        assert_contains(&refusal, part);
    }
    assert_eq!(cluster.container_ids(), ids);
}

fn restart_workers(cluster: &Cluster) {
    let processes = |node| cluster.on_node(node, "pgrep -x kubelet; pgrep -x kube-proxy").ok();
    let before = ["control-plane", "worker", "worker3"].map(processes);
    cluster.kindrs("stop node").arg(cluster.node("worker2")).ok();
    let report = cluster.kindrs("restart workers").exits(1).stderr;
    for part in [
        "restarted e2e-apply-worker\n",
        "restarted e2e-apply-worker3",
        "worker2: it is not running",
    ] {
        assert_contains(&report, part);
    }
    assert_eq!(processes("control-plane"), before[0]);
    for (node, old) in [("worker", &before[1]), ("worker3", &before[2])] {
        assert!(processes(node).lines().zip(old.lines()).all(|(new, old)| new != old));
    }
    assert_eq!(cluster.get("pod keeper", ".status.containerStatuses[0].restartCount"), "0");
}

#[track_caller]
fn assert_serves(cluster: &Cluster, port: u16) {
    eventually("the published port", || {
        let fetch =
            Cmd::new("curl").words("-fsS --max-time 3").arg(format!("http://127.0.0.1:{port}/"));
        same(fetch.attempt()?.starts_with("web-"), true)
    });
    eventually("the volume", || {
        same(cluster.in_pod("keeper", "cat /data/file").attempt()?, "precious")
    });
}

fn new_container(cluster: &Cluster) {
    cluster.write("shared/note", "from the host");
    cluster.on_node("worker", "echo mine >/etc/cni/mine").ok();
    let plane = cluster.inspect("control-plane", "{{.Id}}");
    let mount =
        "extraMounts: [{hostPath: shared, containerPath: /etc/kubernetes/shared, readOnly: true}]";
    let plan = cluster.application(&config(&format!("{}, {mount}", port(18090)), 2)).ok();
    assert_contains(&plan, "start  e2e-apply-worker2");
    assert_eq!(cluster.readiness(), ["True"; 4]);
    assert_eq!(
        cluster.on_node("worker", "cat /etc/cni/mine /etc/kubernetes/shared/note").ok(),
        "mine\nfrom the host"
    );
    assert_serves(cluster, 18090);

    cluster.application(&config(&port(18090), 2)).ok();
    cluster.on_node("worker", "test ! -e /etc/kubernetes/shared/note").ok();
    assert_serves(cluster, 18090);
    assert_eq!(cluster.inspect("control-plane", "{{.Id}}"), plane);
}

fn budget(cluster: &Cluster) {
    cluster.kubectl("create poddisruptionbudget keep --selector app=keeper --min-available 1").ok();
    let refusal = cluster
        .kindrs("delete node --delete-volumes --drain-timeout 4s")
        .arg(cluster.node("worker"))
        .exits(1);
    assert_contains(&refusal.stderr, "default/keeper: its disruption budget");
    assert_eq!(cluster.get("nodes", ".items[*].spec.unschedulable"), "");
    assert_serves(cluster, 18090);
}

fn killed(cluster: &Cluster) {
    let wanted = config(&port(18090), 1);
    // The budget holds this command up for as long as it takes.
    let mut holder = cluster
        .kindrs("--quiet delete node --delete-volumes")
        .arg(cluster.node("worker"))
        .background();
    eventually("the cordon", || same(cluster.get("nodes", ".items[*].spec.unschedulable"), "true"));
    for words in ["create node", "delete cluster"] {
        assert_contains(&cluster.kindrs(words).exits(1).stderr, "another kindrs command");
    }
    assert_eq!(holder.end_with("INT"), Some(1));
    assert_eq!(cluster.get("nodes", ".items[*].spec.unschedulable"), "");

    let mut adding = cluster.kindrs("--quiet create node").background();
    eventually("the container", || {
        cluster.docker("inspect").arg(cluster.node("worker3")).attempt()
    });
    adding.end_with("KILL");
    assert_eq!(cluster.application(&wanted).ok(), "remove e2e-apply-worker3 (unfinished)");
    assert_eq!(cluster.node_names(), "control-plane worker worker2");
}

#[test]
fn a_cluster_of_another_tool_is_not_changed() {
    let cluster = Cluster::reserve("foreign");
    let labels = format!(
        "--label io.x-k8s.kind.cluster={} --label io.x-k8s.kind.role=control-plane",
        cluster.name
    );
    cluster
        .docker("create --name")
        .arg(cluster.node("control-plane"))
        .words(&labels)
        .arg(BUSYBOX)
        .ok();
    let commands =
        ["create node", "delete workers", "restart workers", "upgrade cluster --image x"];
    for command in
        commands.map(|words| cluster.kindrs(words)).into_iter().chain([cluster.application("")])
    {
        assert_contains(&command.exits(1).stderr, "was not made by kindrs");
    }
}

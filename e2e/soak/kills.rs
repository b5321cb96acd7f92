//! Part of `hack/soak`: each command is killed at each of its steps, and meets a frozen node.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::support::{Cluster, Cmd, assert_contains, eventually, node_image, old_image};

const HEADER: &str = "kind: Cluster\napiVersion: kindrs/v1alpha1\n";

/// Two control planes are the hardest case, as etcd needs both.
fn config(control_planes: usize, worker: &str) -> String {
    format!("{HEADER}nodes: [{{replicas: {control_planes}}}, {{role: worker, {worker}}}]")
}

/// Kills a command at each of its steps in turn.
#[derive(Default)]
struct Killer {
    /// The steps seen so far, each as the planned step and its task.
    seen: BTreeSet<String>,
    kills: usize,
}

impl Killer {
    /// Kills the command once it begins a step that no earlier run began. False if it ended first.
    fn strike(&mut self, command: Cmd) -> bool {
        let mut running = command.words("-v 1").background();
        let end = Instant::now() + Duration::from_secs(900);
        loop {
            let ended = running.has_ended();
            let said = running.stderr();
            if ended {
                assert_eq!(running.wait(), Some(0), "{said}");
                return false;
            }
            let new: Vec<_> = steps(&said).filter(|step| self.seen.insert(step.clone())).collect();
            if !new.is_empty() {
                running.end_with("KILL");
                println!("killed at {}", new.join("; "));
                self.kills += 1;
                return true;
            }
            assert!(Instant::now() < end, "the command hangs:\n{said}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn report(&self, what: &str) {
        assert!(self.kills > 0);
        println!("\nsoak: {what}: killed {} times, over {} steps", self.kills, self.seen.len());
    }
}

fn steps(log: &str) -> impl Iterator<Item = String> {
    let mut planned = "";
    log.split_inclusive('\n').filter_map(move |line| {
        planned = line.strip_prefix("step: ").map_or(planned, str::trim_end);
        Some(format!("{planned}: {}", line.strip_prefix(" • ")?.strip_suffix(" ...\n")?))
    })
}

/// A cluster that `status` calls healthy is whole, and any other verdict comes with its reasons.
#[track_caller]
fn assert_truthful(cluster: &Cluster) {
    let status = cluster.kindrs("status").output();
    match status.code {
        Some(0) => eventually(&format!("the cluster of {status}"), || cluster.is_whole()),
        _ => assert_contains(&status.stderr, "is unhealthy:\n- "),
    }
}

#[track_caller]
fn recover(cluster: &Cluster) {
    assert_truthful(cluster);
    cluster.kindrs("start cluster").ok();
    cluster.assert_healthy();
    cluster.assert_data_kept();
}

fn with_data(config: &str, image: &str) -> Cluster {
    let cluster = Cluster::reserve("kills");
    cluster.creation("kindrs", config).arg("--image").arg(image).ok();
    cluster.store_data("worker");
    cluster
}

pub fn create() {
    let cluster = Cluster::reserve("kills");
    let mut killer = Killer::default();
    let config = config(2, "");
    while killer.strike(cluster.creation("kindrs", &config)) {
        let exists = !cluster.containers().is_empty();
        if exists {
            assert_contains(&cluster.kindrs("status").exits(1).stderr, "creation is unfinished");
        }
        // From then on a volume can be had without the rest of the command.
        let usable = killer.seen.iter().any(|step| step.contains("until the cluster is usable"));
        let serves = cluster.kindrs("export kubeconfig").attempt().is_ok()
            && cluster.kubectl("create configmap early --request-timeout 3s").attempt().is_ok();
        if usable {
            cluster.store_data("worker");
        }
        if serves && killer.kills % 2 == 0 {
            cluster.kindrs("start cluster").ok();
        } else {
            cluster.application(&config).ok();
        }
        cluster.assert_healthy();
        if serves {
            cluster.kubectl("get configmap early").ok();
        }
        if usable {
            cluster.assert_data_kept();
        }
        cluster.kindrs("delete cluster").ok();
    }
    killer.report("create cluster");
}

/// The first round also moves the cluster behind a load balancer.
pub fn nodes() {
    let cluster = with_data(&config(1, ""), node_image());
    for (role, node) in [("control-plane", "control-plane2"), ("worker", "worker2")] {
        let exists = || cluster.containers().contains(&cluster.node(node));
        let mut adding = Killer::default();
        let mut removing = Killer::default();
        let mut added = false;
        let mut removed = false;
        while !(added && removed) {
            let killed = if exists() {
                let killed = removing.strike(cluster.kindrs("delete node").arg(cluster.node(node)));
                removed |= !killed;
                killed
            } else {
                let killed = adding.strike(cluster.kindrs("create node --role").arg(role));
                added |= !killed;
                killed
            };
            if killed {
                recover(&cluster);
            }
        }
        cluster.assert_healthy();
        cluster.assert_data_kept();
        adding.report(&format!("create node --role {role}"));
        removing.report(&format!("delete node of a {role}"));
    }
}

pub fn apply() {
    let cluster = with_data(&config(1, ""), node_image());
    let mut killer = Killer::default();
    let worker = "labels: {a: b}, extraPortMappings: [{containerPort: 30080}]}, {role: worker";
    let wanted = config(1, worker) + "\nfiles: [{path: /etc/note, content: new}]";
    while killer.strike(cluster.application(&wanted)) {
        recover(&cluster);
    }
    assert_eq!(cluster.application(&wanted).ok(), "");
    assert_eq!(cluster.on_node("worker2", "cat /etc/note").ok(), "new");
    assert_eq!(
        cluster.get("nodes --selector a=b", ".items[*].metadata.name"),
        cluster.node("worker")
    );
    recover(&cluster);
    killer.report("apply");
}

pub fn upgrade() {
    let cluster = with_data(&config(2, ""), old_image());
    let mut killer = Killer::default();
    while killer.strike(cluster.kindrs("upgrade cluster --image").arg(node_image())) {
        assert_truthful(&cluster);
        cluster.kindrs("start cluster").ok();
        cluster.assert_data_kept();
    }
    recover(&cluster);
    let versions = cluster.get("nodes", ".items[*].status.nodeInfo.kubeletVersion");
    assert_eq!(versions, ["v1.34.3"; 3].join(" "));
    for node in ["control-plane", "control-plane2"] {
        cluster.on_node(node, "! grep :v1.33 /etc/kubernetes/manifests/*").ok();
    }
    killer.report("upgrade");
}

pub fn snapshots() {
    let cluster = with_data(&config(1, ""), node_image());
    let mut saving = Killer::default();
    let mut restoring = Killer::default();
    cluster.kindrs("delete snapshot kills").ok();
    while saving.strike(cluster.kindrs("create snapshot kills")) {
        recover(&cluster);
        cluster.kindrs("delete snapshot kills").ok();
    }
    while restoring.strike(cluster.kindrs("restore snapshot kills")) {
        recover(&cluster);
    }
    recover(&cluster);
    cluster.kindrs("delete snapshot kills").ok();
    cluster.kindrs("prune --yes").ok();
    assert!(!cluster.docker("volume ls --quiet").ok().contains("kindrs-vault"));
    saving.report("create snapshot");
    restoring.report("restore snapshot");
}

/// Each command may fail, but has to end, and to leave a cluster that `start` brings back.
pub fn frozen() {
    let cluster = with_data(&config(3, ""), old_image());
    let on_it = |words: &str| cluster.kindrs(words);
    on_it("delete snapshot kills").ok();
    on_it("create snapshot kills").ok();
    let ported = config(3, "extraPortMappings: [{containerPort: 30080}]");
    for (command, step, node) in [
        (on_it("create node"), "Booting nodes", "worker2"),
        (on_it("create node --role control-plane"), "Booting nodes", "control-plane2"),
        (on_it("delete node").arg(cluster.node("control-plane3")), "Draining", "control-plane"),
        (cluster.application(&ported).arg("--prune"), "Replacing the container", "control-plane"),
        (on_it("create snapshot other"), "Waiting for the API", "worker"),
        (on_it("restore snapshot kills"), "Waiting for the API", "control-plane2"),
        (
            on_it("upgrade cluster --image").arg(node_image()),
            "Loading the new components",
            "worker",
        ),
    ] {
        freeze_at(&cluster, command, step, node);
        assert_truthful(&cluster);
        on_it("start cluster").ok();
        cluster.assert_data_kept();
    }
    for snapshot in ["kills", "other"] {
        on_it("delete snapshot").arg(snapshot).ok();
    }
    on_it("delete cluster").ok();
    let code =
        freeze_at(&cluster, cluster.creation("kindrs", ""), "Waiting for the API", "control-plane");
    assert_eq!((code, cluster.containers().len()), (Some(1), 0));
}

fn freeze_at(cluster: &Cluster, command: Cmd, step: &str, node: &str) -> Option<i32> {
    let mut running = command.words("-v 1").background();
    running.await_stderr(step);
    cluster.docker("pause").arg(cluster.node(node)).ok();
    let frozen = Instant::now();
    let code = running.wait();
    println!("\nsoak: {node} frozen at {step:?}: {code:?} after {:.0?}", frozen.elapsed());
    println!("{}", running.stderr().split("ERROR").nth(1).unwrap_or_default());
    code
}

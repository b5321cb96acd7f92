//! Signals, and an engine that dies.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{BUSYBOX, Cluster, Cmd, assert_contains, eventually, same};

const TWO_NODES: &str = "nodes: [{role: control-plane}, {role: worker}]";

/// Sends SIGINT or SIGTERM at seeded moments, and keeps the time that each command took to end.
pub struct Interrupter {
    random: StdRng,
    pub waits: Vec<Duration>,
}

impl Interrupter {
    pub fn new() -> Self {
        let seed = std::env::var("E2E_SEED").map_or(1, |seed| seed.parse().unwrap());
        Self { random: StdRng::seed_from_u64(seed), waits: Vec::new() }
    }

    /// Returns whether the command had succeeded all the same.
    pub fn strike(&mut self, command: Cmd, within_secs: f64) -> bool {
        // Squared, because most of what a command makes, it makes early.
        let moment = self.random.r#gen::<f64>().powi(2) * within_secs;
        let signal = if self.random.r#gen() { "INT" } else { "TERM" };
        let mut running = command.background();
        sleep(Duration::from_secs_f64(moment));
        let sent = Instant::now();
        let code = running.end_with(signal);
        self.waits.push(sent.elapsed());
        let said = running.stderr();
        println!("SIG{signal} at {moment:.2}s: {code:?} after {:.1?}", sent.elapsed());
        assert!(code != Some(1) || said.contains("interrupted"), "{said}");
        assert!(!said.contains("took too long"), "{said}");
        code == Some(0)
    }

    pub fn create(&mut self, cluster: &Cluster, config: &str, within_secs: f64) {
        let before = cluster.traces();
        if self.strike(cluster.creation("kindrs", config), within_secs) {
            cluster.kubectl("get nodes").ok();
            cluster.kindrs("delete cluster").ok();
        }
        assert_eq!(cluster.traces(), before);
    }

    /// The cluster has one node before and after.
    pub fn grow(&mut self, cluster: &Cluster) {
        let before = cluster.traces();
        if self.strike(cluster.kindrs("create node"), 6.0) {
            cluster.kindrs("delete workers").ok();
        }
        assert_eq!(cluster.traces(), before);
        assert_eq!(cluster.node_names(), "control-plane");
    }

    /// For a command that adds nothing and leaves the cluster working.
    pub fn other(&mut self, cluster: &Cluster, words: &str, within_secs: f64) {
        let before = cluster.traces();
        self.strike(cluster.kindrs(words), within_secs);
        assert_eq!(cluster.traces(), before);
        cluster.kindrs("start cluster").ok();
        eventually("a healthy cluster", || cluster.kindrs("status").attempt());
    }

    /// The cluster is whole or gone afterwards.
    pub fn delete(&mut self, cluster: &Cluster, without_it: &[String]) {
        let with_it = cluster.traces();
        self.strike(cluster.kindrs("delete cluster"), 0.5);
        if cluster.traces() == with_it {
            cluster.kindrs("delete cluster").ok();
        }
        assert_eq!(cluster.traces(), without_it);
    }
}

#[test]
fn no_signal_leaves_half_a_cluster() {
    let (cluster, mut interrupter) = (Cluster::reserve("interrupts"), Interrupter::new());
    let before = cluster.traces();
    let kill_while = |step: &str| {
        let mut create = cluster.creation("kindrs", TWO_NODES).background();
        create.await_stderr(step);
        create.end_with("KILL");
    };
    cluster.check("an interrupted create leaves nothing", || {
        (0..4).for_each(|_| interrupter.create(&cluster, TWO_NODES, 8.0));
    });
    cluster.check("nor does one whose terminal is closed", || {
        let script = cluster.run("script").words("--quiet /dev/null --command");
        let create = format!("exec kindrs create cluster --name {}", cluster.name);
        let mut terminal = script.arg(create).background();
        eventually("a node", || cluster.on_node("control-plane", "true").attempt());
        terminal.end_with("KILL");
        eventually("the clean-up", || same(&cluster.traces(), &before));
    });
    cluster.check("after SIGKILL, delete removes everything", || {
        kill_while("Starting containers");
        cluster.kindrs("delete cluster").ok();
        assert_eq!(cluster.traces(), before);
    });
    cluster.check("a controller manager that was loaded early does not go to work unasked", || {
        let manifest = "/etc/kubernetes/manifests/kube-controller-manager.yaml";
        for is_cut_off in [false, true] {
            let mut create = cluster.creation("kindrs", TWO_NODES).background();
            create.await_stderr("Loading controllers");
            let is_held = format!("until [[ -e {manifest} ]]; do sleep 0.05; done");
            cluster.on_node("control-plane", &format!("timeout 120 bash -c '{is_held}'")).ok();
            if is_cut_off {
                // Frozen first, kindrs can neither cue it nor roll back.
                create.signal("STOP");
                cluster.docker("restart --time 0").arg(cluster.node("control-plane")).ok();
            }
            create.end_with("KILL");
            let is_hidden = format!("[[ ! -e {manifest} ]]");
            eventually("it to go", || cluster.on_node("control-plane", &is_hidden).attempt());
            cluster.application(TWO_NODES).ok();
            assert_eq!(cluster.readiness(), ["True"; 2]);
            cluster.assert_start_left_no_trace();
            cluster.kindrs("delete cluster").ok();
        }
    });
    cluster.check("after SIGKILL, apply finishes the job", || {
        kill_while("Starting etcd");
        cluster.application(TWO_NODES).ok();
        assert_eq!(cluster.readiness(), ["True"; 2]);
        cluster.kindrs("delete workers").ok();
        assert_eq!(cluster.readiness(), ["True"]);
    });
    cluster.check("an interrupted growth is taken back", || interrupter.grow(&cluster));
    cluster.check("an interrupted load leaves no file", || {
        interrupter.other(&cluster, &format!("load docker-image {BUSYBOX}"), 0.4);
    });
    cluster.check("an interrupted stop leaves no node halting", || {
        interrupt_a_slow_halt(&cluster, cluster.kindrs("stop cluster"));
        assert_eq!(cluster.inspect("control-plane", "{{.State.Running}}"), "false");
        cluster.kindrs("start cluster").ok();
    });
    cluster.check("an interrupted replacement starts the node again", || {
        let started = || cluster.inspect("control-plane", "{{.State.StartedAt}}");
        let before = started();
        let ports = "nodes: [{extraPortMappings: [{containerPort: 30080}]}]";
        interrupt_a_slow_halt(&cluster, cluster.application(ports));
        assert_ne!(started(), before);
        eventually("a healthy cluster", || cluster.kindrs("status").attempt());
    });
    cluster
        .check("an interrupted delete is all or nothing", || interrupter.delete(&cluster, &before));
}

fn interrupt_a_slow_halt(cluster: &Cluster, command: Cmd) {
    let slow = "ExecStop=sh -c \"touch /run/slow; sleep 25\"";
    cluster
        .on_node("control-plane", &format!("systemd-run --remain-after-exit -p '{slow}' true"))
        .ok();
    // Seen from the host, as Podman runs no command in a container that is stopping.
    let mark =
        format!("/proc/{}/root/run/slow", cluster.inspect("control-plane", "{{.State.Pid}}"));
    let mut running = command.background();
    eventually("the halt to begin", || std::fs::metadata(&mark).map_err(|error| error.to_string()));
    assert_eq!(running.end_with("INT"), Some(1), "{}", running.stderr());
}

/// Returns how long create took to notice.
pub fn kill_the_engine_in(cluster: &Cluster, step: &str) -> Duration {
    let engine =
        |verb| Cmd::new(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/engine")).arg(verb).ok();
    let before = cluster.traces();
    let mut create = cluster.creation("kindrs", TWO_NODES).background();
    create.await_stderr(step);
    engine("kill");
    let killed = Instant::now();
    let (code, took) = (create.wait(), killed.elapsed());
    engine("up");
    assert_eq!(code, Some(1));
    assert_contains(&create.stderr(), "kindrs delete cluster");
    cluster.kindrs("delete cluster").ok();
    assert_eq!(cluster.traces(), before);
    took
}

#[test]
#[ignore = "part of hack/matrix"]
fn a_create_ends_when_its_engine_dies_and_delete_clears_up() {
    kill_the_engine_in(&Cluster::reserve("engine-dies"), "Waiting for the API");
}

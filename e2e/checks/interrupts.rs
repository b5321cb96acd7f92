//! Sending signals to commands, and killing their engine.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::Rng;
use rand::rngs::StdRng;

use crate::support::{Cluster, Cmd, assert_contains, eventually, seeded};

pub const TWO_NODES: &str = "nodes: [{role: control-plane}, {role: worker}]";

/// Sends SIGINT or SIGTERM at seeded moments, and keeps the time that each command took to end.
pub struct Interrupter {
    random: StdRng,
    pub waits: Vec<Duration>,
}

impl Interrupter {
    pub fn new() -> Self {
        Self { random: seeded(), waits: Vec::new() }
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

    /// Interrupts `create node`. The cluster has one node before and after.
    pub fn grow(&mut self, cluster: &Cluster) {
        let before = cluster.traces();
        if self.strike(cluster.kindrs("create node"), 6.0) {
            cluster.kindrs("delete workers").ok();
        }
        assert_eq!(cluster.traces(), before);
        assert_eq!(cluster.node_names(), "control-plane");
    }

    /// Interrupts a command that adds nothing and leaves the cluster working.
    pub fn other(&mut self, cluster: &Cluster, words: &str, within_secs: f64) {
        let before = cluster.traces();
        self.strike(cluster.kindrs(words), within_secs);
        assert_eq!(cluster.traces(), before);
        cluster.kindrs("start cluster").ok();
        eventually("a healthy cluster", || cluster.kindrs("status").attempt());
    }

    /// Interrupts `delete cluster`, which has to leave the cluster whole or gone.
    pub fn delete(&mut self, cluster: &Cluster, without_it: &[String]) {
        let with_it = cluster.traces();
        self.strike(cluster.kindrs("delete cluster"), 0.5);
        if cluster.traces() == with_it {
            cluster.kindrs("delete cluster").ok();
        }
        assert_eq!(cluster.traces(), without_it);
    }
}

/// Returns how long create took to notice.
pub fn kill_the_engine_in(cluster: &Cluster, step: &str) -> Duration {
    let engine =
        |verb| Cmd::new(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/engine")).arg(verb).ok();
    let before = cluster.traces();
    let mut create = cluster.creation("kindrs", TWO_NODES).words("-v 1").background();
    create.await_stderr(step);
    engine("kill");
    let killed = Instant::now();
    let code = create.wait();
    let took = killed.elapsed();
    engine("up");
    assert_eq!(code, Some(1));
    assert_contains(&create.stderr(), "kindrs delete cluster");
    cluster.kindrs("delete cluster").ok();
    assert_eq!(cluster.traces(), before);
    took
}

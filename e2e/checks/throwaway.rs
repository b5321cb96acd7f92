//! The cluster of a killed process goes by itself.

use std::time::{Duration, Instant};

use crate::support::{Cluster, eventually, same};

#[track_caller]
pub fn kill_and_await_cleanup(home: &Cluster, process: &str, before: &[String]) {
    home.run("kill").words("-s KILL --").arg(process).ok();
    let killed = Instant::now();
    // Only the killed process knew of its kubeconfig.
    home.run("sh").arg("-c").arg("rm -rf tmp/kindrs-run-*").ok();
    eventually("the cluster to go", || same(home.traces(), before));
    eprintln!("the cluster went in {:.1?}", killed.elapsed());
    assert!(killed.elapsed() < Duration::from_secs(15));
}

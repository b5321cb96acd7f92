//! The long runs of `hack/soak`. Each prints its figures on a line that starts with `soak:`.

mod kills;
mod mixed;

use std::time::{Duration, Instant};

use crate::checks::interrupts::{Interrupter, kill_the_engine_in};
use crate::checks::{diagnosis, races, sleep};
use crate::support::{BUSYBOX, Cluster, assert_contains};

const HA: &str = include_str!("../../ha.yaml");

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let (count, longest) = (times.len(), times[times.len() - 1]);
    println!("\nsoak: {what}: n={count}, median {:.1?}, longest {longest:.1?}", times[count / 2]);
}

fn cycle(cluster: &Cluster, config: &str) -> Duration {
    let (before, start) = (cluster.traces(), Instant::now());
    cluster.creation("kindrs", config).ok();
    let took = start.elapsed();
    assert!(cluster.readiness().iter().all(|ready| ready == "True"));
    cluster.kindrs("delete cluster").ok();
    assert_eq!(cluster.traces(), before);
    took
}

#[test]
#[ignore = "run by hack/soak"]
fn one_node() {
    let cluster = Cluster::reserve("soak");
    report("creating one node", (0..50).map(|_| cycle(&cluster, "")).collect());
}

#[test]
#[ignore = "run by hack/soak"]
fn ha() {
    let cluster = Cluster::reserve("soak");
    report("creating ha.yaml", (0..10).map(|_| cycle(&cluster, HA)).collect());
}

#[test]
#[ignore = "run by hack/soak"]
fn mixed() {
    let rounds = std::env::var("E2E_ROUNDS").map_or(25, |count| count.parse().unwrap());
    mixed::cycles(rounds).into_iter().for_each(|(what, times)| report(what, times));
}

#[test]
#[ignore = "run by hack/soak"]
fn interrupts() {
    let (cluster, mut interrupter) = (Cluster::reserve("soak"), Interrupter::new());
    let before = cluster.traces();
    (0..14).for_each(|_| interrupter.create(&cluster, "", 10.0));
    (0..6).for_each(|_| interrupter.create(&cluster, HA, 25.0));
    cluster.creation("kindrs", "").ok();
    (0..4).for_each(|_| interrupter.grow(&cluster));
    let load = format!("load docker-image {BUSYBOX}");
    for (words, secs) in [
        (&*load, 0.5),
        ("export kubeconfig", 0.2),
        ("export logs logs", 1.0),
        ("stop cluster", 4.0),
        ("restart cluster", 12.0),
    ] {
        interrupter.other(&cluster, words, secs);
    }
    interrupter.delete(&cluster, &before);
    report("ending after a signal", interrupter.waits);
}

#[test]
#[ignore = "run by hack/soak"]
fn at_once() {
    let clusters = ["a", "b", "c", "d", "e"].map(|name| Cluster::reserve(&format!("soak-{name}")));
    let start = Instant::now();
    races::share_a_kubeconfig(&clusters, || report("creating 5 at once", vec![start.elapsed()]));
}

#[test]
#[ignore = "run by hack/soak"]
fn sleeps() {
    let cluster = Cluster::reserve("soak");
    cluster.creation("kindrs", "").words(sleep::FLAGS).ok();
    let sleepy = sleep::Sleepy::new(&cluster, "control-plane");
    let history = sleepy.settled_history();
    let start = Instant::now();
    let requests = sleepy.race_requests(500);
    assert_eq!(sleepy.history(), history);
    let log = cluster.docker("logs").arg(format!("{}_watcher", cluster.name)).exits(0).stderr;
    let count = log.matches("Now asleep").count();
    assert_eq!(count, 500, "{log}");
    println!("\nsoak: {count} sleeps, {requests} requests answered, in {:.0?}", start.elapsed());
}

/// The registry's is the one image that can be built with no network.
#[test]
#[ignore = "run by hack/soak"]
fn first_runs() {
    let clusters = ["a", "b"].map(|name| Cluster::reserve(&format!("soak-{name}")));
    let home = &clusters[0];
    home.docker("rmi kindrs/registry:2").output();
    let create =
        |name: &str| home.kindrs("create cluster --registry --name").arg(name).background();
    let mut runs = clusters.each_ref().map(|cluster| create(&cluster.name));
    let codes = runs.each_mut().map(|run| run.wait());
    let said = runs.map(|run| run.stderr()).concat();
    home.kindrs("delete registry localhost:5001").ok();
    assert_eq!(codes, [Some(0); 2], "{said}");
    assert_eq!(said.matches("Building kindrs/registry").count(), 1, "{said}");
}

#[test]
#[ignore = "run by hack/soak"]
fn engine_killed() {
    let cluster = Cluster::reserve("soak");
    let steps = ["Starting containers", "Starting etcd", "Waiting until the cluster is usable"];
    report("failing after the engine died", steps.map(|s| kill_the_engine_in(&cluster, s)).into());
    cycle(&cluster, "");
}

#[test]
#[ignore = "run by hack/soak"]
fn crashes() {
    let cluster = Cluster::reserve("soak");
    for (what, config) in
        [("flag", diagnosis::BAD_FLAG), ("kubelet config", diagnosis::BAD_KUBELET)]
    {
        let start = Instant::now();
        assert_contains(&cluster.creation("kindrs", config).exits(1).stderr, "keeps exiting");
        report(&format!("a whole create with a bad {what}"), vec![start.elapsed()]);
    }
}

#[test]
#[ignore = "run by hack/soak"]
fn limits() {
    let cluster = Cluster::reserve("soak");
    let alias = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    for (what, body, words) in [
        ("size", "# padding\n".repeat(5_000_000), "MiB"),
        ("nesting", format!("nodes: {}", "[".repeat(500_000)), "64"),
        ("aliases", format!("a0: &a0 x\n{}", (1..30).map(alias).collect::<String>()), "alias"),
        ("nodes", format!("nodes: [{}]", "{},".repeat(100_000)), "250"),
        ("replicas", "nodes: [{replicas: 4000000000}]".to_owned(), "250"),
    ] {
        cluster.write("big.yaml", format!("kind: Cluster\napiVersion: kindrs/v1alpha1\n{body}"));
        let time = cluster.run("time").words("--quiet --output used --format").arg("%e s, %M KiB");
        let output = time.words("kindrs create cluster --config big.yaml").exits(1);
        assert_contains(&output.stderr, words);
        println!("\nsoak: refusing a config for its {what}: {}", cluster.read("used").trim());
    }
}

#[test]
#[ignore = "run by hack/soak"]
fn kill_create() {
    kills::create();
}

#[test]
#[ignore = "run by hack/soak"]
fn kill_nodes() {
    kills::nodes();
}

#[test]
#[ignore = "run by hack/soak"]
fn kill_apply() {
    kills::apply();
}

#[test]
#[ignore = "run by hack/soak"]
fn kill_upgrade() {
    kills::upgrade();
}

#[test]
#[ignore = "run by hack/soak"]
fn kill_snapshots() {
    kills::snapshots();
}

#[test]
#[ignore = "run by hack/soak"]
fn frozen() {
    kills::frozen();
}

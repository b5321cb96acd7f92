//! Part of `hack/soak`: commands in a seeded order, on one cluster whose data has to outlast them all.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::seq::SliceRandom;

use crate::checks::load;
use crate::checks::sleep::{FLAGS, Sleepy};
use crate::support::{Cluster, assert_contains, node_image, seeded};

const SNAPSHOT: &str = "e2e-mixed";

type Cycle = fn(&Sleepy);

/// Each ends with the containers and volumes that it began with.
const CYCLES: [(&str, Cycle); 12] = [
    ("stop and start", |it| run(it, &["stop cluster", "start cluster"])),
    ("restart", |it| run(it, &["restart cluster"])),
    ("sleep", |it| wake_from(it, "")),
    ("deep sleep", |it| wake_from(it, "--deep")),
    ("a node", |it| run(it, &["create node", "delete workers"])),
    ("timers", |it| run(it, &["apply --ttl 8h --sleep-after 1h", "apply --sleep-after=false"])),
    ("certificates", |it| run(it, &["renew certs"])),
    ("a port", |it| run(it, &["create port 18112:svc/web", "delete port 18112"])),
    ("expose", |it| run(it, &["expose other:80 --to 9 -- true"])),
    ("reset", reset),
    ("load", reload),
    ("restore", restore),
];

fn run(sleepy: &Sleepy, commands: &[&str]) {
    for words in commands {
        sleepy.cluster.kindrs(words).ok();
    }
}

fn wake_from(sleepy: &Sleepy, flags: &str) {
    sleepy.sleep(flags);
    assert_eq!(sleepy.curl(&sleepy.urls[0]).ok(), "web");
}

fn reset(Sleepy { cluster, .. }: &Sleepy) {
    cluster.kindrs("create baseline").ok();
    cluster.kubectl("create namespace passing").ok();
    cluster.kindrs("reset --yes").ok();
    assert_contains(&cluster.kubectl("get namespace passing").exits(1).stderr, "NotFound");
}

fn reload(Sleepy { cluster, .. }: &Sleepy) {
    let note = jiff::Timestamp::now().to_string();
    load::build(cluster, "kindrs-test/note:mixed", &note);
    cluster.kindrs("load docker-image kindrs-test/note:mixed").ok();
    assert_eq!(load::note_on(cluster, "control-plane", "kindrs-test/note:mixed"), note);
}

fn restore(Sleepy { cluster, .. }: &Sleepy) {
    cluster.kindrs("create snapshot").arg(SNAPSHOT).ok();
    cluster.in_pod("keeper", "rm /data/file").ok();
    cluster.kindrs("restore snapshot").arg(SNAPSHOT).ok();
    cluster.kindrs("delete snapshot").arg(SNAPSHOT).ok();
}

/// Runs rounds that have each kind of cycle once, and returns how long those of each kind took.
pub fn cycles(rounds: usize) -> BTreeMap<&'static str, Vec<Duration>> {
    let cluster = Cluster::reserve("soak");
    cluster.kindrs("delete snapshot").arg(SNAPSHOT).ok();
    let without_it = cluster.traces();
    cluster.creation("kindrs", "").words(FLAGS).words("--ttl 8h --image").arg(node_image()).ok();
    let sleepy = Sleepy::new(&cluster, "control-plane");
    // A restore gives the node a new volume.
    let traces = cluster.traces().len();
    let mut random = seeded();
    let mut times = BTreeMap::<_, Vec<_>>::new();
    let round = || {
        let mut cycles = CYCLES;
        cycles.shuffle(&mut random);
        cycles
    };
    for (number, (name, cycle)) in (1..).zip(std::iter::repeat_with(round).take(rounds).flatten()) {
        println!("cycle {number}: {name}");
        let start = Instant::now();
        cycle(&sleepy);
        times.entry(name).or_default().push(start.elapsed());
        sleepy.urls.iter().for_each(|url| cluster.assert_shows(url, "web"));
        cluster.assert_data_kept();
        cluster.kindrs("status --wait").ok();
        let now = cluster.traces();
        assert_eq!(now.len(), traces, "{now:#?}");
    }
    cluster.kindrs("delete cluster").ok();
    assert_eq!(cluster.traces(), without_it);
    times
}

//! Where Podman differs from Docker.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use crate::checks::sleep::Sleepy;
use crate::support::{Cluster, setting};

/// The first IPv6 subnet that kindrs tries for a network named `e2e-podman`.
fn first_subnet(cluster: &Cluster) -> String {
    let hash = cluster.run("sha1sum").stdin(format!("{}\0\0\0\0", cluster.name)).ok();
    format!("fc00:{}:{}:{}::/64", &hash[4..8], &hash[8..12], &hash[12..16])
}

#[test]
#[ignore = "run by hack/matrix, on Podman"]
fn its_network_variable_subnets_and_volumes_are_as_with_kind() {
    let cluster = Cluster::reserve("podman");
    let networks = || cluster.docker("network rm squatter").arg(&cluster.name).output();
    networks();
    cluster
        .docker("network create --ipv6 --subnet")
        .arg(first_subnet(&cluster))
        .arg("squatter")
        .ok();
    cluster.creation("kindrs", "").env("KIND_EXPERIMENTAL_PODMAN_NETWORK", &cluster.name).ok();

    cluster.check("the named network is made although its first subnet is taken", || {
        let joined = "{{range $name, $_ := .NetworkSettings.Networks}}{{$name}}{{end}}";
        assert_eq!(cluster.inspect("control-plane", joined), cluster.name);
    });
    cluster.check("/var may hold setuid programs and devices", || {
        let options = cluster.on_node("control-plane", "findmnt -no VFS-OPTIONS /var").ok();
        assert!(!["nosuid", "nodev", "noexec"].iter().any(|o| options.contains(o)), "{options}");
    });
    cluster.kindrs("delete cluster").ok();
    networks();
}

/// Podman repeats events after some rotations of its log. Copying lines in that log does so every time.
#[test]
#[ignore = "run by hack/matrix, on Podman"]
fn only_a_new_event_wakes_a_cluster() {
    let cluster = Cluster::reserve("replay");
    cluster.creation("kindrs", "").words("--ttl 1h").ok();
    let sleepy = Sleepy { cluster: &cluster, urls: vec![] };
    let wake_with_an_event = || {
        cluster.docker("kill --signal CONT").arg(cluster.node("control-plane")).ok();
        sleepy.await_state("running");
    };
    sleepy.sleep("");
    wake_with_an_event();
    sleepy.sleep("");

    let socket = setting("DOCKER_HOST").replace("unix://", "");
    let log = Path::new(&socket).with_file_name("libpod/events/events.log");
    let events = std::fs::read_to_string(&log).unwrap();
    let own: String =
        events.split_inclusive('\n').filter(|it| it.contains(&cluster.name)).collect();
    std::fs::File::options().append(true).open(log).unwrap().write_all(own.as_bytes()).unwrap();
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(sleepy.state(), "asleep");

    wake_with_an_event();
    cluster.kindrs("delete cluster").ok();
}

//! Where Podman differs from Docker.

use crate::support::Cluster;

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

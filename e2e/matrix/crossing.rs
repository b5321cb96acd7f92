//! The host and the cluster as one place: over IPv6, after a restart and in a clone.

use crate::checks::{crossing, expose, volumes};
use crate::support::host_server::serve_text;
use crate::support::{Cluster, Pod, assert_contains, eventually, node_image, same};

fn check_all(cluster: &Cluster) {
    crossing::check(cluster);
    expose::check(cluster);
    volumes::check(cluster);
}

#[test]
#[ignore = "part of hack/matrix"]
fn all_of_it_holds_over_ipv6_after_a_restart_and_in_a_clone() {
    let cluster = crossing::create("ipv6", node_image());
    check_all(&cluster);
    crossing::check_moving_pod(&cluster);
    let ca = cluster.kindrs("get ca").ok();

    let port = serve_text("127.0.0.1", "the parent's");
    let mut exposed = expose::start(&cluster, &format!("web --to {port}"));
    cluster.kindrs("create snapshot").arg(&cluster.name).ok();
    let clone = Cluster::reserve("crossing-clone");
    clone.kindrs("create cluster --from-snapshot").arg(&cluster.name).ok();
    cluster.kindrs("delete snapshot").arg(&cluster.name).ok();
    clone.check("a clone has its own CA, and each cluster leads to its own holder", || {
        assert_ne!(clone.kindrs("get ca").ok(), ca);
        clone.assert_reaches("client", "web", "web");
        let port = serve_text("127.0.0.1", "the clone's");
        let mut own = expose::start(&clone, &format!("web --to {port}"));
        assert_eq!(expose::call(&clone, "web"), "the clone's");
        assert_eq!(expose::call(&cluster, "web"), "the parent's");
        assert_eq!(own.end_with("INT"), Some(0));
    });
    check_all(&clone);
    drop(clone);

    cluster.check("a restart ends an exposure, and keeps the CA", || {
        cluster.kindrs("restart cluster").ok();
        assert_eq!(exposed.wait(), Some(1));
        assert_contains(&exposed.stderr(), "leads here no longer");
        cluster.assert_reaches("client", "web", "web");
        assert_eq!(cluster.kindrs("get ca").ok(), ca);
    });
    check_all(&cluster);
}

#[test]
#[ignore = "part of hack/matrix"]
fn an_address_follows_its_pod_and_a_users_corefile_stays() {
    let cluster = crossing::create("ipv4", node_image());
    crossing::check_moving_pod(&cluster);
    cluster.check("a user's own entries win, and outlast a restart", || {
        let corefile = || cluster.get("-n kube-system configmap coredns", ".data.Corefile");
        let hosts = "    hosts {\n 192.0.2.1 own.localhost\n fallthrough\n }\n    forward ";
        let edited = corefile().replacen("    forward ", hosts, 1);
        let patch = serde_json::json!({"data": {"Corefile": edited}}).to_string();
        cluster.kubectl("-n kube-system patch configmap coredns --patch").arg(patch).ok();
        cluster.kindrs("restart cluster").ok();
        assert_eq!(corefile(), edited);
        cluster.start(&[Pod::named("asker").build()]);
        let lookup = || cluster.in_pod("asker", "nslookup -type=a own.localhost.").attempt();
        eventually("the user's entry", || same(lookup()?.contains("192.0.2.1"), true));
    });
    crossing::check(&cluster);
}

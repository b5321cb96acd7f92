//! The README's quick start, from a built image to a URL. Checks that need that cluster share it.

use std::net::TcpListener;

use crate::checks::{images, ingress, load, metrics, service_ports};
use crate::support::app::{URL, edit};
use crate::support::pages::examples;
use crate::support::{Cluster, assert_contains};

/// Runs one shell example of the README, and returns its output and its errors.
fn walk(cluster: &Cluster, example: usize) -> (String, String) {
    let script = &examples("README.md")[example];
    let output =
        cluster.run("bash").env("KIND_CLUSTER_NAME", &cluster.name).arg("-ec").arg(script).exits(0);
    (output.stdout, output.stderr)
}

#[test]
fn a_built_image_is_served_at_its_url() {
    let cluster = Cluster::reserve("quick-start");
    let before = cluster.traces();
    edit(&cluster, "first text");
    let (shown, said) = walk(&cluster, 1);
    cluster.check("the first text comes over HTTP and HTTPS, on loopback alone", || {
        assert!(shown.ends_with("first text"), "{shown}");
        assert_contains(&said, "Ingresses answer at http://localhost:80 and https://localhost:443");
        assert_eq!(cluster.fetch("https://app.localhost").unwrap(), "first text");
        assert!(cluster.fetch("http://other.localhost").unwrap_err().contains("404"));
        drop(TcpListener::bind((cluster.host_address(), 80)).unwrap());
    });
    cluster.check("a rebuilt image takes over", || {
        edit(&cluster, "second text");
        assert_contains(&walk(&cluster, 2).1, "Restarting Deployment default/app");
        assert_eq!(cluster.fetch(URL).unwrap(), "second text");
    });
    images::check_reloads(&cluster);
    service_ports::check(&cluster);
    ingress::check_gateways(&cluster);

    cluster.check(
        "a new worker has the loaded images, whether or not the engine still does",
        || {
            for (tag, flags) in [
                ("gone", String::new()),
                ("local", format!("--nodes {}", cluster.node("control-plane"))),
            ] {
                load::build(&cluster, &format!("kindrs-test/note:{tag}"), tag);
                cluster.kindrs(&format!("load docker-image kindrs-test/note:{tag} {flags}")).ok();
            }
            // Now that tag is another image's.
            cluster.docker("rmi kindrs-test/note:gone").ok();
            load::build(&cluster, "kindrs-test/note:gone", "moved");
            let said = cluster.kindrs("create node").exits(0).stderr;
            assert!(!said.contains("WARNING"), "{said}");
            assert!(!load::has(&cluster, "worker", "kindrs-test/note:local"));
            assert_eq!(load::note_on(&cluster, "worker", "kindrs-test/note:gone"), "gone");
            cluster.kubectl("cordon").arg(cluster.node("control-plane")).ok();
            cluster.kubectl("rollout restart deployment/app").ok();
            cluster.kubectl("rollout status deployment/app --timeout 120s").ok();
            cluster.assert_shows(URL, images::LAST_TEXT);
        },
    );
    cluster.check("the URL and the ports outlive a restart, at new addresses", || {
        cluster.kindrs("stop cluster --timeout 1s").ok();
        drop(TcpListener::bind("127.0.0.1:80").unwrap());
        assert_contains(&cluster.kindrs("get ports --wide").ok(), " down ");
        assert_contains(
            &cluster.kindrs("create cluster").exits(1).stderr,
            "`kindrs start cluster --name",
        );
        let _squatters = cluster.squat("kind");
        assert_contains(&cluster.kindrs("start cluster").exits(0).stderr, "http://localhost:80 ");
        assert_eq!(cluster.fetch(URL).unwrap(), images::LAST_TEXT);
        assert_eq!(cluster.fetch(service_ports::URL).unwrap(), images::LAST_TEXT);
    });
    metrics::check(&cluster);
    cluster.check("delete leaves nothing", || {
        cluster.kindrs("delete cluster").ok();
        assert_eq!(cluster.traces(), before);
    });
}

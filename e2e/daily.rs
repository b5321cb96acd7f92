//! From a built image to a URL, as the README shows it. Checks that need that cluster share it.

use std::net::TcpListener;

use serde_json::json;

use crate::support::{BUSYBOX, Cluster, OWN_HEADER, assert_contains, deployment, service};
use crate::{images, ingress, load, metrics, pages, service_ports};

pub const URL: &str = "http://app.localhost";

/// Makes the working directory a project whose image serves `text`.
pub fn edit(cluster: &Cluster, text: &str) {
    cluster.write("page", text);
    cluster.write(".dockerignore", "*\n!page\n");
    cluster.write(
        "Dockerfile",
        format!("FROM {BUSYBOX}\nRUN rm /www/index.html\nCOPY page /www/index.html\n"),
    );
}

/// Runs one shell example of the README, and returns its output and its errors.
fn walk(cluster: &Cluster, example: usize) -> (String, String) {
    let script = &pages::examples("README.md")[example];
    let output =
        cluster.run("bash").env("KIND_CLUSTER_NAME", &cluster.name).arg("-ec").arg(script).exits(0);
    (output.stdout, output.stderr)
}

#[test]
fn a_built_image_is_served_at_its_url() {
    let cluster = Cluster::reserve("daily");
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

#[test]
#[ignore = "part of hack/matrix"]
fn the_first_request_after_a_setup_a_hit_or_a_reload_gets_the_page() {
    let cluster = Cluster::reserve("first");
    let build = |text: &str| {
        edit(&cluster, text);
        cluster.docker("build --quiet --tag app:dev .").ok();
    };
    // It has no probe, and listens only a second after its start.
    let mut app = deployment("app", 2);
    let container = &mut app["spec"]["template"]["spec"]["containers"][0];
    container["image"] = "app:dev".into();
    container["command"] = json!(["sh", "-c", "sleep 1; exec serve"]);
    let backend = json!({"service": {"name": "app", "port": {"number": 80}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    let ingress = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": "app"},
        "spec": {"rules": [{"host": "app.localhost", "http": {"paths": paths}}]},
    });
    cluster.write("app.yaml", format!("{app}\n---\n{}\n---\n{ingress}", service("app", json!({}))));
    let config =
        format!("{OWN_HEADER}ingress: true\nsetup: [{{images: app:dev}}, {{manifests: app.yaml}}]");
    let assert_page = |text: &str| {
        // Traefik takes its pods in turn.
        (0..4).for_each(|_| assert_eq!(cluster.fetch(URL).unwrap(), text));
    };
    let first = format!("first {:?}", std::time::SystemTime::now());
    build(&first);
    for round in 0..4 {
        cluster.check(&format!("create {round}"), || {
            cluster.kindrs("delete cluster").ok();
            let said = cluster.creation("kindrs", &config).arg("--cache").exits(0).stderr;
            assert_page(&first);
            assert_eq!(said.contains("Found the setup in the cache"), round > 0, "{said}");
        });
    }
    for round in 0..6 {
        cluster.check(&format!("reload {round}"), || {
            let text = format!("text {round}");
            build(&text);
            cluster.kindrs("load docker-image app:dev --restart").ok();
            assert_page(&text);
        });
    }
    for entry in
        cluster.kindrs("get snapshots").ok().lines().filter(|name| name.starts_with("setup-cache-"))
    {
        cluster.kindrs("delete snapshot").arg(entry).ok();
    }
}

//! An Ingress answers the first request after a command has returned.

use serde_json::json;

use crate::support::app::{URL, edit};
use crate::support::{Cluster, OWN_HEADER, deployment, service};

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
    cluster.check("an upload that takes more than a minute arrives", || {
        let count = "printf '#!/bin/sh\\nn=$(head -c $CONTENT_LENGTH | wc -c); echo; echo $n' >/www/cgi-bin/count; chmod +x /www/cgi-bin/count";
        for pod in cluster.get("pods --selector app=app --field-selector status.phase=Running", ".items[*].metadata.name").split(' ') {
            cluster.in_pod(pod, count).output();
        }
        cluster.write("body", "x".repeat(7_500_000));
        let upload = cluster.run("curl").words("--silent --show-error --fail --limit-rate 100000 --header Expect: --data-binary @body");
        assert_eq!(upload.arg(format!("{URL}/cgi-bin/count")).ok(), "7500000");
    });
    for entry in
        cluster.kindrs("get snapshots").ok().lines().filter(|name| name.starts_with("setup-cache-"))
    {
        cluster.kindrs("delete snapshot").arg(entry).ok();
    }
}

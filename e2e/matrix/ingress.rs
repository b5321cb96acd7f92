//! `ingress`, through every change of its cluster.

use std::net::TcpListener;

use serde_json::json;

use crate::support::{Cluster, OWN_HEADER, Pod, assert_contains, claim, service};

/// The host's ports for HTTP and HTTPS.
fn ports(cluster: &Cluster) -> Vec<u64> {
    let rows = cluster.kindrs("get ports --output json").json();
    let port =
        |scheme| rows.as_array()?.iter().find(|row| row["ingress"] == scheme)?["hostPort"].as_u64();
    ["http", "https"].into_iter().filter_map(port).collect()
}

fn assert_serves(cluster: &Cluster) {
    let [http, https] = ports(cluster)[..] else { panic!("two ports are not open") };
    cluster.assert_shows(&format!("http://app.localhost:{http}"), "web");
    cluster.assert_shows(&format!("https://app.localhost:{https}"), "web");
}

#[test]
#[ignore = "run by hack/matrix"]
fn it_follows_its_cluster_through_every_change() {
    let cluster = Cluster::reserve("ingress");
    cluster.kindrs("delete snapshot e2e-ingress").ok();
    let before = cluster.traces();
    let config = |ingress: &str| format!("{OWN_HEADER}nodes: [{{}}, {{role: worker}}]\n{ingress}");
    cluster.check("a port that is named and taken is refused before anything is made", || {
        let _taken = TcpListener::bind("127.0.0.1:18300").unwrap();
        let said =
            cluster.creation("kindrs", &config("")).arg("--ingress=18300,18301").exits(1).stderr;
        assert_contains(&said, "has port 18300");
        assert_eq!(cluster.traces(), before);
    });
    cluster.creation("kindrs", &config("")).ok();
    cluster.load_busybox();
    let pod = Pod::named("web").on(&cluster.node("worker")).with_claim("shared").build();
    cluster.start(&[
        claim("shared", json!({"accessModes": ["ReadWriteMany"]})),
        service("web", json!({})),
        pod,
    ]);
    cluster.in_pod("web", "echo saved >/data/file").ok();
    cluster.kubectl("create ingress web --rule app.localhost/*=web:80").ok();
    cluster.kindrs("create port 18310:svc/web").ok();
    let classes = || cluster.get("ingressclasses", ".items[*].metadata.name");

    cluster.check("an apply that cannot have its port is undone", || {
        let _taken = TcpListener::bind("127.0.0.1:18301").unwrap();
        let said = cluster.application(&config("")).arg("--ingress=18300,18301").exits(1).stderr;
        assert_contains(&said, "choose other ports");
        assert_eq!((ports(&cluster), classes()), (vec![], String::new()));
    });
    cluster.check("apply turns it on, and swaps its ports", || {
        for [http, https] in [[18300, 18301], [18301, 18300]] {
            cluster
                .application(&config(&format!("ingress: {{httpPort: {http}, httpsPort: {https}}}")))
                .ok();
            assert_eq!(ports(&cluster), [http, https]);
            assert_serves(&cluster);
        }
    });
    cluster.check("a clone gets ports of its own, and its own copy of a shared volume", || {
        cluster.kindrs("create snapshot e2e-ingress").ok();
        let clone = Cluster::reserve("ingress-2");
        let _taken = TcpListener::bind("127.0.0.1:80").unwrap();
        let said = cluster.creation_of(&clone, "--from-snapshot e2e-ingress").exits(0).stderr;
        let [http, 443] = ports(&clone)[..] else { panic!("{said}") };
        assert_contains(&said, &format!("http://localhost:{http} "));
        assert_serves(&clone);
        assert_eq!(clone.in_pod("web", "cat /data/file; echo cloned >/data/file").ok(), "saved");
        assert_eq!(cluster.in_pod("web", "cat /data/file; echo later >/data/file").ok(), "saved");
        clone.kindrs("delete cluster").ok();
    });
    cluster.check("apply turns it off", || {
        cluster.application(&config("")).ok();
        assert_eq!((ports(&cluster), classes()), (vec![], String::new()));
    });
    cluster.check(
        "a restore brings it back, with the shared files, and opens a stopped cluster's ports",
        || {
            cluster.kindrs("stop cluster").ok();
            cluster.kindrs("restore snapshot e2e-ingress").ok();
            assert_eq!(ports(&cluster), [18301, 18300]);
            assert_serves(&cluster);
            cluster.assert_shows("http://localhost:18310", "web");
            assert_eq!(cluster.in_pod("web", "cat /data/file").ok(), "saved");
        },
    );
    cluster.check("a port that kindrs chose and another program took is chosen anew", || {
        let exposed = config("ingress: {listenAddress: 0.0.0.0}");
        assert_contains(&cluster.application(&exposed).exits(0).stderr, "other machines can reach");
        assert_eq!(ports(&cluster), [80, 443]);
        cluster.kindrs("stop cluster").ok();
        let _taken = TcpListener::bind("0.0.0.0:80").unwrap();
        cluster.kindrs("start cluster").ok();
        assert_ne!(ports(&cluster)[0], 80);
        assert_serves(&cluster);
    });
    cluster.check(
        "it outlasts the control plane that it began on, and so do ports and images",
        || {
            cluster.kindrs("create node --role control-plane").ok();
            cluster.kindrs("delete node").arg(cluster.node("control-plane")).ok();
            assert_serves(&cluster);
            cluster.assert_shows("http://localhost:18310", "web");
            cluster.kindrs("create node").ok();
            cluster.start(&[Pod::named("late")
                .on(&cluster.node("worker2"))
                .with_claim("shared")
                .build()]);
            assert_eq!(cluster.in_pod("late", "cat /data/file").ok(), "saved");
        },
    );
    cluster.check("a port outlasts its Service's address", || {
        cluster.kubectl("delete service web").ok();
        cluster.apply(&[service("web", json!({}))]);
        cluster.assert_shows("http://localhost:18310", "web");
    });
    cluster.check("delete leaves nothing", || {
        cluster.kindrs("delete cluster").ok();
        cluster.kindrs("delete snapshot e2e-ingress").ok();
        assert_eq!(cluster.traces(), before);
    });
}

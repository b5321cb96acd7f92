//! `ingress` beyond the daily loop.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::images::LAST_TEXT;
use crate::support::{Cluster, OWN_HEADER, Pod, assert_contains, claim, eventually, same, service};

const GROUP: &str = "gateway.networking.k8s.io";

/// The Gateway API has no package. These have its names and versions, and take any field.
fn definition((kind, plural, version): (&str, &str, &str)) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": GROUP,
            "scope": if kind == "GatewayClass" { "Cluster" } else { "Namespaced" },
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}

/// On the cluster of the daily loop.
pub fn check_gateways(cluster: &Cluster) {
    cluster.check("an HTTPRoute is served once the Gateway API's CRDs are there", || {
        let types = [
            ("GatewayClass", "gatewayclasses", "v1"),
            ("Gateway", "gateways", "v1"),
            ("HTTPRoute", "httproutes", "v1"),
            ("GRPCRoute", "grpcroutes", "v1"),
            ("TLSRoute", "tlsroutes", "v1"),
            ("BackendTLSPolicy", "backendtlspolicies", "v1"),
            ("ReferenceGrant", "referencegrants", "v1beta1"),
        ];
        cluster.apply(&types.map(definition));
        cluster.kubectl("wait --for condition=Established crd --all").ok();
        let object = |kind: &str, spec: Value| json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": {"name": "web"}, "spec": spec});
        let listener = json!({"name": "http", "port": 80, "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "Same"}}});
        let rule = json!({"matches": [{"path": {"type": "PathPrefix", "value": "/"}}], "backendRefs": [{"name": "app", "port": 80}]});
        let parent = json!({"group": GROUP, "kind": "Gateway", "name": "web"});
        cluster.apply(&[
            object("GatewayClass", json!({"controllerName": "traefik.io/gateway-controller"})),
            object("Gateway", json!({"gatewayClassName": "web", "listeners": [listener]})),
            object("HTTPRoute", json!({"parentRefs": [parent], "hostnames": ["route.localhost"], "rules": [rule]})),
        ]);
        // Traefik would take up to a minute to look for them again.
        cluster.kubectl("-n kube-system delete pods --selector k8s-app=traefik").ok();
        cluster.assert_shows("http://route.localhost", LAST_TEXT);
        eventually("its status", || same(cluster.get("gateway web", ".status.addresses[0].value"), "localhost"));
    });
}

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
        let (clone, _taken) =
            (Cluster::reserve("ingress-2"), TcpListener::bind("127.0.0.1:80").unwrap());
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

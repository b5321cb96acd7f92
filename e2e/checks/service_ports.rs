//! `create port` for Services, on the quick start's cluster.

use serde_json::json;

use super::images::LAST_TEXT;
use crate::support::{Cluster, Pod, assert_contains, eventually, service};

/// Leads to the Service `app` once `check` has run.
pub const URL: &str = "http://localhost:18200";

pub fn check(cluster: &Cluster) {
    cluster.check("a port leads to a Service at once, and again is no error", || {
        for _ in 0..2 {
            let said = cluster.kindrs("create port 18200:svc/app").exits(0).stderr;
            assert_contains(&said, "port 80 of the Service default/app");
            assert_eq!(cluster.fetch(URL).unwrap(), LAST_TEXT);
        }
        assert_contains(&cluster.kindrs("get ports").ok(), "127.0.0.1:18200:svc/app:80");
        let table = cluster.kindrs("get ports --wide").ok();
        assert_contains(&table, "127.0.0.1:18200   up      port 80 of the Service default/app");
        assert_contains(&table, "the Ingresses, over https");
        let rows = cluster.kindrs("get ports --output json").json();
        assert_eq!(
            (&rows[0]["ingress"], &rows[2]["service"]["namespace"]),
            (&json!("http"), &json!("default"))
        );
    });

    cluster.kubectl("create namespace shop").ok();
    eventually("its account", || cluster.kubectl("-n shop get serviceaccount default").attempt());
    let ports =
        json!([{"name": "web", "port": 80, "targetPort": "http"}, {"name": "dead", "port": 81}]);
    let kinds = [
        ("node", json!({"type": "NodePort"})),
        ("balanced", json!({"type": "LoadBalancer"})),
        ("headless", json!({"clusterIP": "None"})),
        ("alias", json!({"type": "ExternalName", "externalName": "node.shop.svc.cluster.local"})),
    ];
    let mut objects = vec![Pod::named("shop/till").container(json!({"image": "app:dev"})).build()];
    for (name, mut spec) in kinds.clone() {
        (spec["selector"], spec["ports"]) = (json!({"app": "till"}), ports.clone());
        objects.push(service(name, spec));
        objects.last_mut().unwrap()["metadata"]["namespace"] = json!("shop");
    }
    cluster.start(&objects);
    cluster.check("every type of Service is reached, and a deleted port closes", || {
        for (name, _) in kinds {
            let mapping = format!("18201:svc/{name}:web");
            eventually("the port", || {
                cluster.kindrs("create port --namespace shop").arg(&mapping).attempt()
            });
            cluster.assert_shows("http://localhost:18201", LAST_TEXT);
            cluster.kindrs("delete port 18201").ok();
        }
        assert!(cluster.fetch("http://localhost:18201").is_err());
        assert_eq!(cluster.on_node("control-plane", "ss -Hltn sport = 61001").ok(), "");
    });
    cluster.check("what cannot work is refused, and leaves nothing", || {
        let before = cluster.traces();
        for (words, cause) in [
            ("create port 18201:svc/absent", "that one has app, kubernetes"),
            ("create port 18201:svc/node", "add --namespace shop"),
            ("create port 18201:svc/node --namespace shop", "svc/node:80, svc/node:81"),
            ("create port 18201:svc/app:81", "no TCP port 81"),
            ("create port 18201:80 --namespace shop", "goes with a Service"),
            ("create port 18200:svc/kubernetes", "published already"),
            ("create port 80:svc/app", "serves the cluster's Ingresses"),
            ("delete port 443", "serves the cluster's Ingresses"),
        ] {
            assert_contains(&cluster.kindrs(words).exits(1).stderr, cause);
        }
        assert_eq!(cluster.traces(), before);
    });
    cluster.check("a port of the nodes with nothing behind it gets a warning", || {
        assert_contains(
            &cluster.kindrs("create port 18201:80").exits(0).stderr,
            "nothing answers on port 80",
        );
        assert!(!cluster.kindrs("create port 18202:6443").exits(0).stderr.contains("WARNING"));
        ["18201", "18202"]
            .iter()
            .for_each(|port| drop(cluster.kindrs("delete port").arg(port).ok()));
    });
    cluster.kubectl("delete namespace shop --wait=false").ok();
}

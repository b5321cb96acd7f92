//! `metrics`, as far as it can be seen without metrics-server's image.

use serde_json::json;

use crate::support::{Cluster, Pod, assert_contains, eventually, same};

/// Turns it on and off in a running cluster.
pub fn check(cluster: &Cluster) {
    let config = cluster.kindrs("get config").ok();
    let apply = |flags: &str| cluster.application(&config).words(flags);
    let own = || {
        let kinds = "apiservices,deployments,services,clusterroles,rolebindings --all-namespaces";
        let names = cluster.get(
            &format!("{kinds} --selector app.kubernetes.io/managed-by=kindrs"),
            ".items[*].metadata.name",
        );
        names.matches("metrics").count()
    };
    cluster.check("a metrics-server of the user's own is left alone", || {
        cluster.kubectl("-n kube-system create serviceaccount metrics-server").ok();
        assert_contains(&apply("--metrics").exits(1).stderr, "which kindrs did not make");
        assert_eq!(own(), 0);
        cluster.kubectl("-n kube-system delete serviceaccount metrics-server").ok();
    });
    cluster.check("the objects of metrics-server are accepted, and its pod is placed", || {
        assert_contains(&apply("--metrics").ok(), "metrics: false → true");
        assert_eq!(own(), 5);
        let pod = "pods -n kube-system --selector k8s-app=metrics-server";
        eventually("a node", || {
            same(cluster.get(pod, ".items[*].spec.nodeName").is_empty(), false)
        });
    });
    cluster.check("its API exists only while a pod is ready, so namespaces can go", || {
        cluster.kubectl("create namespace brief").ok();
        cluster.kubectl("delete namespace brief --timeout 60s").ok();
        let mut stand_in =
            Pod::named("kube-system/stand-in").container(json!({"image": "app:dev"})).build();
        stand_in["metadata"]["labels"]["k8s-app"] = "metrics-server".into();
        cluster.start(&[stand_in]);
        eventually("the APIService", || same(own(), 6));
        cluster.kubectl("-n kube-system delete pod stand-in").ok();
        eventually("the APIService to go", || same(own(), 5));
    });
    cluster
        .check("a pod with its rights scrapes each kubelet, with TLS verified", || scrape(cluster));
    cluster.check("apply removes it", || {
        apply("--metrics=false").ok();
        assert_eq!(own(), 0);
    });
}

/// Busybox verifies no certificate, so the pod runs its node's curl.
fn scrape(cluster: &Cluster) {
    let mounts = json!([{"name": "usr", "mountPath": "/node"}]);
    let pod = Pod::named("kube-system/scraper")
        .container(json!({"image": "app:dev", "volumeMounts": mounts}));
    let volumes = json!([{"name": "usr", "hostPath": {"path": "/usr"}}]);
    cluster.start(&[pod
        .spec(json!({"serviceAccountName": "metrics-server", "volumes": volumes}))
        .build()]);
    let get = |address: &str, path: &str| {
        let script = format!(
            r#"cd /var/run/secrets/kubernetes.io/serviceaccount
            export LD_LIBRARY_PATH=$(echo /node/lib/*-linux-gnu)
            $LD_LIBRARY_PATH/ld-linux-*.so.? /node/bin/curl --silent --show-error --fail --max-time 10 --cacert ca.crt \
                --header "Authorization: Bearer $(cat token)" https://{address}:10250/{path}"#
        );
        cluster.in_pod("kube-system/scraper", &script).attempt()
    };
    let addresses =
        cluster.get("nodes", r#".items[*].status.addresses[?(@.type=="InternalIP")].address"#);
    assert_eq!(addresses.split(' ').count(), cluster.readiness().len());
    for address in addresses.split(' ') {
        assert_contains(
            &eventually(address, || get(address, "metrics/resource")),
            "node_cpu_usage_seconds_total",
        );
        assert_contains(&get(address, "pods").unwrap_err(), "403");
    }
}

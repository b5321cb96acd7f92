//! The local registry, on a cluster that was made without one.

use serde_json::json;

use crate::support::{BUSYBOX, Cluster, Pod};

pub fn pod_from(name: &str, image: &str) -> serde_json::Value {
    Pod::named(name).container(json!({"image": image, "imagePullPolicy": "Always"})).build()
}

/// Gives the cluster a local registry, and then deletes that again.
pub fn check_local_registry(cluster: &Cluster) {
    const NAME: &str = "localhost:5001";
    let config = cluster.kindrs("get config").ok();
    let image = format!("{NAME}/app");
    let is_listed = || cluster.kindrs("get registries").ok().lines().any(|name| name == NAME);
    cluster.check("apply adds a registry, which is listed and serves pods", || {
        cluster.application(&config).arg("--registry").ok();
        assert!(is_listed());
        cluster.docker("tag").arg(BUSYBOX).arg(&image).ok();
        cluster.docker("push").arg(&image).ok();
        cluster.start(&[
            pod_from("pushed", &image),
            pod_from("built", "registry-5001.kindrs:5000/app"),
        ]);
    });
    cluster.kubectl("delete pod pushed built --ignore-not-found").ok();
    cluster.docker("rmi").arg(&image).output();
    cluster.check("delete registry removes its container and its volume", || {
        cluster.kindrs("delete registry").arg(NAME).ok();
        assert!(!is_listed());
        let traces = cluster.traces();
        assert!(!traces.iter().any(|trace| trace == "registry-5001.kindrs"), "{traces:?}");
    });
    cluster.check("apply takes the registry from the cluster", || {
        cluster.application(&config).arg("--registry=false").ok();
        cluster.kubectl("get configmap local-registry-hosting --namespace kube-public").exits(1);
    });
}

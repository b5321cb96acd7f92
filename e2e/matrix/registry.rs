//! The local registry and its caches.

use std::net::TcpListener;

use crate::checks::clients;
use crate::checks::registry::pod_from;
use crate::support::{BUSYBOX, Cluster, Registry, assert_contains};

fn delete_registries(cluster: &Cluster) {
    for name in cluster.kindrs("get registries").ok().lines() {
        cluster.kindrs("delete registry").arg(name).ok();
    }
}

#[test]
#[ignore = "part of hack/matrix"]
fn a_registry_and_a_cache_outlive_their_cluster() {
    let cluster = Cluster::reserve("registry");
    delete_registries(&cluster);
    let on_engine = || (cluster.docker("ps --all --quiet").ok(), cluster.volumes());
    let before = on_engine();
    let upstream = Registry::public(&cluster, 15010);
    upstream.push(&cluster, BUSYBOX, "far/app");
    let far = format!("{}/far/app", upstream.host);
    let near = "localhost:5001/app";
    let config = |registry: &str| {
        format!(
            "kind: Cluster\napiVersion: kindrs/v1alpha1\ntrustedCAs: [{{path: 15010.pem}}]\n{registry}"
        )
    };
    let cached = config(&format!("registry: {{cache: ['{}', absent.invalid]}}", upstream.host));
    let notice = || {
        cluster
            .kubectl("get configmap local-registry-hosting --namespace kube-public --output yaml")
    };

    cluster.check("a taken port is refused, and leaves no cluster", || {
        let _taken = TcpListener::bind("127.0.0.1:5001").unwrap();
        let refusal = cluster.creation("kindrs", "").arg("--registry").exits(1);
        assert_contains(&refusal.stderr, "registry: {port");
        assert_eq!(cluster.containers(), [""; 0]);
    });
    let created = cluster.creation("kindrs", &cached).exits(0);
    cluster.check("an upstream that does not answer is only a warning", || {
        assert_contains(&created.stderr, "pulls from absent.invalid are not cached");
        cluster.kindrs("delete registry absent.invalid").ok();
    });
    cluster.check("the first pull reaches the upstream", || {
        cluster.start(&[pod_from("far", &far)]);
        assert!(upstream.downloads() >= 2);
    });
    cluster.check("a pod runs what the host has pushed, under the same name", || {
        cluster.docker("tag").arg(BUSYBOX).arg(near).ok();
        cluster.docker("push").arg(near).ok();
        cluster.docker("rmi").arg(near).ok();
        cluster.start(&[pod_from("near", near)]);
        assert_contains(&notice().ok(), "hostFromClusterNetwork: \"registry-5001.kindrs:5000\"");
        assert_contains(
            &cluster.in_pod("near", "wget -qO- registry-5001.kindrs:5000/v2/_catalog").ok(),
            "app",
        );
    });
    cluster.check("tilt finds the registry", || {
        clients::tilt(&cluster);
        assert_contains(&cluster.get("pod tilted", ".spec.containers[0].image"), "localhost:5001/");
    });

    cluster.kindrs("delete cluster").ok();
    let downloads = upstream.downloads();
    cluster.creation("kindrs", &config("")).ok();
    cluster.check("a second cluster gets both through apply, and downloads no layer again", || {
        notice().exits(1);
        cluster.application(&cached.replace(", absent.invalid", "")).ok();
        notice().ok();
        cluster.start(&[pod_from("far", &far)]);
        cluster.start(&[pod_from("near", near)]);
        assert_eq!(upstream.downloads(), downloads);
    });
    cluster.check("apply starts a stopped registry, and takes it away again", || {
        cluster.docker("stop --time 0 registry-5001.kindrs").ok();
        let with = cluster.application(&config("")).arg("--registry").ok();
        assert_contains(&with, "start  registry-5001.kindrs");
        cluster.start(&[pod_from("again", near)]);
        cluster.application(&config("")).arg("--registry=false").ok();
        notice().exits(1);
    });
    cluster.check("deleting them leaves nothing", || {
        assert_contains(&cluster.kindrs("delete registry other").exits(1).stderr, "localhost:5001");
        cluster.kindrs("delete cluster").ok();
        delete_registries(&cluster);
        assert_eq!(on_engine(), before);
    });
}

#[test]
#[ignore = "part of hack/matrix"]
fn tls_settings_hold_for_a_registry_that_has_no_mirror() {
    let cluster = Cluster::reserve("tls-only");
    let registry = Registry::public(&cluster, 15011);
    registry.push(&cluster, BUSYBOX, "app");
    let host = &registry.host;
    let config = format!(
        r#"kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
containerdConfigPatches:
  - |
    [plugins."io.containerd.grpc.v1.cri".registry.configs."{host}".tls]
    insecure_skip_verify = true
"#
    );
    cluster.creation("kindrs", &config).ok();
    cluster.start(&[pod_from("app", &format!("{host}/app"))]);
}

//! Choosing an image by its Kubernetes version, on an engine that reaches no registry.

use crate::support::{Cluster, assert_contains, node_image};
use crate::upgrade::disguised;

#[test]
fn a_version_names_the_image_that_is_pulled() {
    let cluster = Cluster::reserve("versions");
    let refusal = |version| {
        cluster.kindrs("create cluster --kubernetes-version").arg(version).exits(1).stderr
    };
    assert_contains(&refusal("1.36"), "pull kindest/node:v1.36.4@sha256:099e0493");
    assert_contains(&refusal("v1.36.1"), "pull kindest/node:v1.36.1@sha256:3489c767");
    let unknown = refusal("1.99");
    assert_contains(&unknown, "knows no digest");
    assert_contains(&unknown, "cannot pull kindest/node:v1.99.0");
    assert_contains(&refusal("latest"), "no Kubernetes version");
    assert_eq!(cluster.containers(), [""; 0]);
}

#[test]
#[ignore = "part of hack/matrix"]
fn a_minor_version_with_packages_boots_and_is_kept_to() {
    let config = |version| {
        format!("kind: Cluster\napiVersion: kindrs/v1alpha1\nkubernetesVersion: {version}")
    };
    let cluster = Cluster::create("minor", &config("1.33"));
    assert_eq!(cluster.get("nodes", ".items[*].status.nodeInfo.kubeletVersion"), "v1.33.4");
    assert_contains(&cluster.application(&config("1.33")).exits(0).stderr, "Nothing to do");
    assert_contains(&cluster.application(&config("1.34")).exits(1).stderr, "upgrade cluster");

    let (image, ids) =
        (disguised(&cluster, node_image(), "3.7.0-0", None), cluster.container_ids());
    let refusal = cluster.kindrs("upgrade cluster --image").arg(image).exits(1).stderr;
    assert_contains(&refusal, "cannot skip a minor version");
    assert_eq!(cluster.container_ids(), ids);
    cluster.assert_healthy();
}

#[test]
#[ignore = "part of hack/matrix"]
fn an_image_whose_etcd_is_too_old_for_its_kubeadm_leaves_nothing() {
    let cluster = Cluster::reserve("old-etcd");
    let image = disguised(&cluster, node_image(), "3.5.14-0", Some("v1.36.0"));
    let refusal = cluster.creation("kindrs", "").arg("--image").arg(image).exits(1).stderr;
    assert_contains(&refusal, "needs etcd 3.6");
    assert_eq!(cluster.containers(), [""; 0]);
}

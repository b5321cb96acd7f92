//! Clusters that keep to a Kubernetes version, and versions that cannot work together.

use crate::support::disguise::disguised;
use crate::support::{Cluster, assert_contains, node_image};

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

    let image = disguised(&cluster, node_image(), "3.7.0-0", None);
    let ids = cluster.container_ids();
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

//! Choosing an image by its Kubernetes version, on an engine that reaches no registry.

use crate::support::{Cluster, assert_contains};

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

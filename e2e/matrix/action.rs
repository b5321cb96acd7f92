//! The clusters that the GitHub Action makes.

use serde_json::json;

use crate::support::action::{action, entry};
use crate::support::{BUSYBOX, Cluster, OWN_HEADER, Pod, assert_contains};

#[test]
#[ignore = "run by hack/matrix"]
fn it_installs_a_binary_and_creates_a_cluster_for_the_job() {
    let cluster = Cluster::reserve("action");
    cluster.write("cluster.yaml", format!("{OWN_HEADER}setup: [{{images: {BUSYBOX}}}]"));
    let inputs = |on| json!({"binary": "bin/kindrs", "name": cluster.name, "load-balancer": on, "config": "cluster.yaml", "cache-dir": "cache"});
    assert_contains(&action(&cluster, inputs("yes")).exits(1).stderr, "true or false");
    action(&cluster, inputs("true")).ok();
    assert_eq!(
        (cluster.path("cache").read_dir().unwrap().count(), cluster.empty_setup_cache()),
        (1, 1)
    );
    assert_eq!(cluster.read("env"), "KIND_CLUSTER_NAME=e2e-action\n");
    let kind = cluster.path(cluster.read("path").trim()).join("kind");
    assert_contains(
        &cluster.run(kind).words("get config --name e2e-action").ok(),
        "loadBalancer: true",
    );
    let first = cluster.read("state");
    cluster.check("a job that finds the name taken leaves that cluster", || {
        assert_contains(&action(&cluster, inputs("true")).exits(1).stdout, "already exist");
        entry(&cluster, &inputs("true"), &cluster.read("state")).ok();
        assert_eq!(cluster.containers().len(), 1);
    });
    entry(&cluster, &inputs("true"), &first).ok();
    assert_eq!(cluster.containers(), [""; 0]);
}

#[test]
#[ignore = "run by hack/matrix"]
fn it_takes_the_inputs_of_kind_action() {
    let cluster = Cluster::reserve("migrated");
    // This builds the registry's image.
    cluster.kindrs("create cluster --registry --wait 0s").ok();
    cluster.kindrs("delete cluster").ok();
    cluster.kindrs("delete registry localhost:5001").ok();
    cluster.docker("rm --force --volumes e2e-registry").output();
    // The script would add the registry's name to this machine's file.
    cluster.write("bin/sudo", "#!/bin/sh\ncat >>hosts");
    cluster.run("chmod").words("+x bin/sudo").ok();
    let inputs = json!({
        "binary": "bin/kindrs", "version": "v0.31.0", "cluster_name": cluster.name,
        "node_image": crate::support::node_image(), "wait": "120s", "verbosity": "1",
        "kubeconfig": "kubeconfig", "cloud_provider": "true", "registry": "true",
        "registry_image": "kindrs/registry:2", "registry_name": "e2e-registry", "registry_port": "5007",
    });
    let ran = action(&cluster, inputs.clone()).attempt();
    cluster.check("the cluster pulls from the registry, by the name that was given", || {
        ran.unwrap();
        assert_eq!(cluster.read("output"), "LOCAL_REGISTRY=e2e-registry:5007\n");
        assert_eq!(cluster.read("hosts"), "127.0.0.1 e2e-registry\n");
        cluster.docker("tag").arg(BUSYBOX).arg("localhost:5007/app").ok();
        cluster.docker("push localhost:5007/app").ok();
        let image = json!({"image": "e2e-registry:5007/app", "imagePullPolicy": "Always"});
        cluster.start(&[Pod::named("app").container(image).build()]);
        assert_contains(&cluster.kindrs("get config").ok(), "loadBalancer: true");
    });
    cluster.check("the job's end removes the cluster and the registry", || {
        entry(&cluster, &inputs, &cluster.read("state")).ok();
        assert_eq!(cluster.containers(), [""; 0]);
        cluster.docker("inspect e2e-registry").exits(1);
    });
    cluster.docker("rm --force --volumes e2e-registry").output();
    cluster.docker("rmi localhost:5007/app").output();
}

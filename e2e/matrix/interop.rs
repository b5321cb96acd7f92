//! kind and kindrs, each on the other's images and clusters.

use crate::checks::load;
use crate::checks::workloads::check_workloads;
use crate::support::{BUSYBOX, Cluster, eventually, node_image, same, setting, sorted_lines};

const NODES: &str = "nodes: [{role: control-plane}, {role: worker}]";

/// kind has to be told the versions of etcd and CoreDNS that our image holds.
const PRELOADED: &str = "
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    etcd: {local: {imageTag: 3.5.30-0}}
    dns: {imageTag: v1.8.4}
";

#[test]
#[ignore = "run by hack/matrix"]
fn kind_boots_our_image_and_kindrs_manages_that_cluster() {
    let cluster = Cluster::reserve("by-kind");
    let create = cluster.creation(&setting("REAL_KIND_LATEST"), &format!("{NODES}{PRELOADED}"));
    create.words("--retain --image").arg(node_image()).ok();
    eventually("ready nodes", || same(cluster.readiness(), ["True"; 2]));

    check_access(&cluster, "kindrs", "kindrs");
    cluster.load_busybox();
    check_workloads(&cluster);
    check_delete(&cluster, "kindrs");
}

#[test]
#[ignore = "run by hack/matrix"]
fn kind_manages_our_cluster() {
    let cluster = Cluster::create("by-kindrs", NODES);
    for release in ["REAL_KIND_0_27", "REAL_KIND_LATEST"] {
        check_access(&cluster, &setting(release), &release.to_lowercase());
    }
    check_delete(&cluster, &setting("REAL_KIND_LATEST"));
}

fn check_access(cluster: &Cluster, program: &str, label: &str) {
    let run = |words: &str| cluster.run(program).words(words).arg("--name").arg(&cluster.name).ok();
    cluster.check(&format!("{label} lists the cluster and its nodes"), || {
        let clusters = cluster.run(program).words("get clusters").ok();
        assert!(clusters.lines().any(|name| name == cluster.name), "{clusters}");
        assert_eq!(sorted_lines(&run("get nodes")), cluster.containers());
    });
    cluster.check(&format!("{label} prints a kubeconfig that works"), || {
        cluster.write("printed", run("get kubeconfig"));
        cluster.kubectl("--kubeconfig printed get nodes").ok();
    });
    cluster.check(&format!("{label} loads an image"), || {
        let image = format!("{BUSYBOX}:{label}");
        load::build(cluster, &image, label);
        run(&format!("load docker-image {image}"));
        assert!(load::has(cluster, "worker", &image));
    });
    cluster.check(&format!("{label} exports logs"), || {
        run(&format!("export logs {label}"));
        assert_ne!(cluster.read(&format!("{label}/{}/kubelet.log", cluster.node("worker"))), "");
    });
}

fn check_delete(cluster: &Cluster, program: &str) {
    cluster.check("the other tool deletes the cluster", || {
        cluster.run(program).words("delete cluster --name").arg(&cluster.name).ok();
        assert_eq!(cluster.containers(), [""; 0]);
        assert!(!cluster.read("kubeconfig").contains(&cluster.name));
    });
}

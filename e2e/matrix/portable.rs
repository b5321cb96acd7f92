//! What `hack/matrix` runs on other engines, node images and builds of kindrs.

use crate::checks::workloads::check_workloads;
use crate::checks::{devices, images, load, volumes};
use crate::support::{Cluster, eventually, node_image, same, version};

const CONFIG: &str = r#"
nodes: [{role: control-plane}, {role: control-plane}, {role: worker}]
kubeadmConfigPatches:
  - |
    apiVersion: kubeadm.k8s.io/v1beta3
    kind: InitConfiguration
    nodeRegistration: {kubeletExtraArgs: {max-pods: "77"}}
  - |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: JoinConfiguration
    nodeRegistration: {kubeletExtraArgs: [{name: max-pods, value: "55"}]}
containerdConfigPatches:
  - |
    [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.patched]
    runtime_type = "io.containerd.runc.v2"
"#;

#[test]
#[ignore = "run by hack/matrix"]
fn a_cluster_with_a_load_balancer_works() {
    let cluster = Cluster::reserve("portable");
    let image = node_image();
    cluster.creation("kindrs", CONFIG).arg("--image").arg(image).ok();

    cluster.check("the nodes are ready, at the image's version", || {
        assert_eq!(cluster.readiness(), ["True"; 3]);
        let kubelets = cluster.get("nodes", ".items[*].status.nodeInfo.kubeletVersion");
        assert_eq!(kubelets, [version(); 3].join(" "));
        eventually("etcd", || same(cluster.healthy_etcd_members("control-plane")?, 2));
    });
    cluster.check("patches for either kubeadm API and for containerd apply", || {
        assert_eq!(cluster.get("nodes", ".items[*].status.capacity.pods"), "77 55 55");
        cluster.on_node("worker", "containerd config dump | grep runtimes.patched").ok();
    });
    cluster.load_busybox();
    check_workloads(&cluster);
    volumes::check(&cluster);
    devices::check_refusal();
    load::check(&cluster);
    images::check_inventory(&cluster);
    cluster.check("delete", || {
        cluster.kindrs("delete cluster").ok();
        assert_eq!(cluster.containers(), [""; 0]);
    });
}

#[test]
#[ignore = "run by hack/matrix, on an engine with the containerd image store"]
fn a_pulled_multi_platform_image_loads_from_the_containerd_store() {
    let cluster = Cluster::create("store", "");
    cluster.docker("load").stdin(load::partial_index()).ok();
    cluster.kindrs("load docker-image").arg(load::PARTIAL).ok();
    assert!(load::has(&cluster, "control-plane", load::PARTIAL));
}

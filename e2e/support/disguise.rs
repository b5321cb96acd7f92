//! Node images that claim other versions than they hold.

use super::Cluster;

/// All our images have one etcd. Under another tag, an upgrade has to replace it.
pub fn with_older_etcd(cluster: &Cluster, image: &str) -> String {
    disguised(cluster, image, "3.5.15-0", None)
}

/// Makes an image that claims another version of etcd, and perhaps of Kubernetes.
pub fn disguised(cluster: &Cluster, image: &str, etcd: &str, kubernetes: Option<&str>) -> String {
    let script = r#"printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]' >/config
        containerd --config /config &
        export CONTAINERD_NAMESPACE=k8s.io
        for _ in {1..300}; do ! test -S /run/containerd/containerd.sock || break; sleep 0.1; done
        name=$(ctr images list --quiet | grep /etcd:)
        ctr images tag "$name" "registry.k8s.io/etcd:$0"
        [[ -z $1 ]] || echo "$1" >/kind/version
        ctr images remove "$name"
        kill $! && wait"#;
    let container = cluster.node("retag");
    let tag = format!("kindrs-test/etcd:{etcd}");
    cluster
        .docker("run --network none --entrypoint bash --name")
        .arg(&container)
        .arg(image)
        .arg("-ec")
        .arg(script)
        .arg(etcd)
        .arg(kubernetes.unwrap_or_default())
        .ok();
    let entrypoint = r#"ENTRYPOINT ["/usr/local/bin/entrypoint", "/sbin/init"]"#;
    cluster
        .docker("commit --change")
        .arg(entrypoint)
        .arg("--change")
        .arg("CMD []")
        .arg(&container)
        .arg(&tag)
        .ok();
    cluster.docker("rm").arg(&container).ok();
    tag
}

//! The state that the tests of snapshots save, change and get back.

use serde_json::json;

use crate::support::{
    BUSYBOX, Cluster, Pod, assert_contains, claim, eventually, node_image, same, service,
};

const LAYERED: &str = "kindrs-test/layered";

/// Creates the cluster, gives it state of each kind, and saves it under its own name.
/// Returns the progress that the create printed.
pub fn create_and_save(cluster: &Cluster, config: &str) -> String {
    cluster.kindrs("delete snapshot").arg(&cluster.name).ok();
    let created = cluster.creation("kindrs", config).arg("--image").arg(node_image()).exits(0);
    // Its top layer hides a file and a whole directory of the layer below.
    let script = "rm /bin/vi; rm -r /www/cgi-bin; mkdir /www/cgi-bin; touch /www/cgi-bin/new";
    let id = cluster.docker("run --detach").arg(BUSYBOX).words("sh -c").arg(script).ok();
    cluster.docker("wait").arg(&id).ok();
    cluster.docker("commit --change").arg(r#"CMD ["/bin/serve"]"#).arg(&id).arg(LAYERED).ok();
    cluster.docker("rm").arg(&id).ok();
    cluster.kindrs("load docker-image").arg(LAYERED).ok();
    cluster.docker("rmi").arg(LAYERED).ok();
    let pod = Pod::named("web").container(json!({"image": LAYERED})).with_claim("web").build();
    cluster.start(&[claim("web", json!({})), service("web", json!({})), pod]);
    cluster.in_pod("web", "echo saved >/data/file").ok();
    cluster.kubectl("create configmap saved").ok();
    cluster.kindrs("create snapshot").arg(&cluster.name).ok();
    created.stderr
}

pub fn change(cluster: &Cluster) {
    cluster.in_pod("web", "echo changed >/data/file").ok();
    cluster.kubectl("delete configmap saved").ok();
    cluster.kubectl("create configmap changed").ok();
}

pub fn assert_state(cluster: &Cluster, state: &str) {
    let maps = cluster.get(
        "configmaps --field-selector metadata.name!=kube-root-ca.crt",
        ".items[*].metadata.name",
    );
    assert_eq!(maps, state);
    eventually("the pod", || same(cluster.in_pod("web", "cat /data/file").attempt()?, state));
    assert_eq!(cluster.in_pod("web", "test ! -e /bin/vi; ls /www/cgi-bin").ok(), "new");
    cluster.assert_reaches("web", "web.default.svc.cluster.local", "web");
}

/// Restores the cluster's snapshot under a client that has seen the present.
pub fn restore_under_a_watch(cluster: &Cluster) {
    let version = |words, path| cluster.get(words, path).parse::<u64>().unwrap();
    let seen = version("configmap changed", ".metadata.resourceVersion");
    cluster.kindrs("restore snapshot").arg(&cluster.name).ok();
    assert!(version("configmap saved", ".metadata.resourceVersion") > seen);
    let watch = format!("/api/v1/configmaps?watch=true&timeoutSeconds=5&resourceVersion={seen}");
    assert_contains(&cluster.kubectl("get --raw").arg(watch).ok(), r#""code":410"#);
}

/// Kills a restore whose new nodes work, while it could still be undone.
pub fn check_late_kill(cluster: &Cluster) {
    cluster.check("a restore that was killed late stays closed to the host until start, which keeps its writes", || {
        let from_host = || cluster.kubectl("--request-timeout 10s get secret since");
        let mut restoring = cluster.kindrs("restore snapshot").arg(&cluster.name).background();
        restoring.await_stderr("Waiting until the cluster is usable");
        restoring.end_with("KILL");
        let write = "kubectl --request-timeout 10s create secret generic since";
        eventually("a write", || cluster.on_node("control-plane", write).attempt());
        from_host().exits(1);
        assert_contains(&cluster.kindrs("status").exits(1).stderr, "restore is unfinished");
        from_host().exits(1);
        cluster.kindrs("start cluster").ok();
        from_host().ok();
        assert_state(cluster, "saved");
    });
}

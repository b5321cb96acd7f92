//! What a user has put into a cluster outlasts the commands that change it.

use serde_json::json;

use crate::checks::kept_data::{CHANGE_FILES, assert_files_kept};
use crate::support::{
    BUSYBOX, Cluster, OWN_HEADER, Pod, assert_contains, claim, eventually, node_image, same,
};

const NOTE: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: note}}";

#[test]
fn flags_files_and_volumes_stay_until_they_are_given_up() {
    let cluster = Cluster::reserve("kept");
    cluster.write("project/note.yaml", NOTE);
    let setup = format!("setup: [images: [{BUSYBOX}], manifests: note.yaml]");
    cluster.write("project/cluster.yaml", format!("{OWN_HEADER}{setup}"));
    let with_config = |words: &str| cluster.kindrs(words).words("--config project/cluster.yaml");
    with_config("create cluster --workers 1 --load-balancer -p 18410:30410 --mount new/data:/data")
        .arg("--image")
        .arg(node_image())
        .ok();

    cluster.check("apply keeps what the flags turned on", || {
        let said = with_config("apply --prune").exits(0).stderr;
        for part in ["Nothing to do", "--workers=0", "--load-balancer=false", "--mount=false"] {
            assert_contains(&said, part);
        }
    });
    cluster.check("the printed config has the setup, and changes nothing", || {
        let printed = cluster.kindrs("get config").ok();
        assert_contains(&printed, "note.yaml");
        let said = cluster.application(&printed).arg("--prune").exits(0).stderr;
        assert_contains(&said, "Nothing to do");
    });
    cluster.check("a flag turns a mount off, and the replaced nodes keep their files", || {
        cluster.on_node("worker", CHANGE_FILES).ok();
        let refusal =
            with_config("apply --workers-only --mount new/data:/opt/mine").exits(1).stderr;
        assert_contains(&refusal, "/opt/mine/tool");
        assert_contains(&with_config("apply --mount=false").ok(), "- extraMounts[/data]");
        assert_files_kept(&cluster, "worker");
        cluster.on_node("worker", "test ! -e /data").ok();
        assert_contains(&with_config("apply").exits(0).stderr, "Nothing to do");
    });
    cluster
        .check("a node goes only without claims, or with --delete-volumes", || volumes(&cluster));
}

fn volumes(cluster: &Cluster) {
    let plane = cluster.node("control-plane");
    let worker = cluster.node("worker");
    let mut pod = Pod::named("db").with_claim("data").spec(json!({"volumes": null})).build();
    let labels = json!({"app": "db"});
    cluster.kubectl("cordon").arg(&plane).ok();
    pod["spec"]["tolerations"].take();
    cluster.apply(&[json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "db"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod["spec"]},
            "volumeClaimTemplates": [claim("data", json!({}))],
        },
    })]);
    eventually("the pod", || cluster.in_pod("db-0", "echo precious >/data/file").attempt());
    cluster.kubectl("uncordon").arg(&plane).ok();
    let volume = cluster.get("pv", ".items[*].metadata.name");

    let ids = cluster.container_ids();
    for words in [
        &format!("delete node {worker}"),
        "delete workers",
        "apply --config project/cluster.yaml --workers 0 --prune --publish=false",
        "apply --config project/cluster.yaml --workers 0 --prune --dry-run",
    ] {
        let refusal = cluster.kindrs(words).exits(1).stderr;
        assert_contains(&refusal, &format!("the claim default/data-db-0 on {worker}"));
        assert_contains(&refusal, "--delete-volumes");
    }
    assert_eq!(cluster.container_ids(), ids);
    assert_eq!(cluster.in_pod("db-0", "cat /data/file").ok(), "precious");

    cluster.kindrs("delete node --delete-volumes").arg(&worker).ok();
    eventually("a new, empty volume", || same(cluster.in_pod("db-0", "ls /data").attempt()?, ""));
    assert!(!cluster.get("pv", ".items[*].metadata.name").contains(&volume));
}

//! What the released version stored opens whole.

use crate::support::{Cluster, assert_contains, setting};

#[test]
#[ignore = "needs a build of the released version; part of hack/matrix"]
fn its_cluster_and_snapshot_file_work_with_this_build() {
    let cluster = Cluster::reserve("released");
    let (program, image) = (setting("E2E_RELEASED"), setting("E2E_RELEASED_IMAGE"));
    let released =
        |words: &str| cluster.run(&program).env("KIND_CLUSTER_NAME", &cluster.name).words(words);
    cluster.kindrs("delete snapshot released").ok();
    let before = cluster.traces();
    let config = "nodes: [{}, {}, {}, {role: worker}]";
    cluster.creation(&program, config).arg("--image").arg(image).ok();
    cluster.store_data("worker");
    let printed = released("get config").ok();
    for words in [
        "create snapshot released",
        "export snapshot released file",
        "delete snapshot released",
        "stop cluster",
    ] {
        released(words).ok();
    }
    let assert_works = || {
        cluster.assert_healthy();
        cluster.assert_data_kept();
    };

    cluster.check("it starts, and matches its config", || {
        cluster.kindrs("start cluster").ok();
        assert_works();
        assert_eq!(cluster.kindrs("get config").ok(), printed);
        assert_contains(&cluster.application(config).exits(0).stderr, "Nothing to do");
    });
    cluster.check("it changes", || {
        cluster.kindrs("delete node").arg(cluster.node("control-plane")).ok();
        let ported = config.replace("worker", "worker, extraPortMappings: [{containerPort: 80}]");
        cluster.application(&ported).ok();
        assert_eq!(cluster.readiness(), ["True"; 4]);
        assert_works();
    });
    cluster.check("its snapshot file restores", || {
        cluster.kubectl("delete configmap kept").ok();
        cluster.kindrs("import snapshot file").ok();
        cluster.kindrs("restore snapshot released").ok();
        assert_works();
    });
    cluster.check("and can be cloned", || {
        cluster.kindrs("stop cluster").ok();
        let clone = Cluster::reserve("released-clone");
        cluster.creation_of(&clone, "--from-snapshot released").ok();
        clone.assert_healthy();
        clone.assert_data_kept();
    });
    cluster.check("both are deleted", || {
        cluster.kindrs("delete cluster").ok();
        cluster.kindrs("delete snapshot released").ok();
        assert_eq!(cluster.traces(), before);
    });
}

//! `prune` takes what is ours and dead, and nothing else.

use crate::support::{BUSYBOX, Cluster, Gate, assert_contains, node_image};

#[test]
fn prune_lists_asks_and_removes() {
    let cluster = Cluster::reserve("prune");
    let half = Cluster::reserve("prune-half");
    let foreign = Cluster::reserve("prune-foreign");
    create_while_pruning(&cluster);

    let gate = Gate::before(&half.path("engine.sock"), "/logs?");
    let mut creating = half.creation("kindrs", "").env("DOCKER_HOST", &gate.engine).background();
    gate.await_request();
    cluster.check("a cluster that is being made is not listed", || {
        assert!(!cluster.kindrs("prune --dry-run --older-than 0s").ok().contains(&half.name));
    });
    creating.end_with("KILL");

    let label = format!("io.x-k8s.kind.cluster={}", foreign.name);
    cluster.docker("create --label").arg(label).arg(BUSYBOX).ok();
    let own = cluster.read("kubeconfig");
    cluster.write("gone", own.replace(&cluster.name, "gone"));
    cluster.write(
        "far",
        own.replace(&cluster.name, "far").replace("engine: ", "engine: other\n        was: "),
    );
    cluster.write(".cache/kindrs/download", "data");
    let seed = cluster.docker("create").arg(BUSYBOX).ok();
    for name in ["kindrs/node:v1.0.0", "kindrs-test/derived"] {
        let labels = "LABEL kindrs.image.inputs=old kindrs.image.standard=true";
        cluster.docker("commit --change").arg(labels).arg(&seed).arg(name).ok();
    }
    cluster.docker("rm").arg(&seed).ok();
    let prune =
        |words| cluster.kindrs("prune").words(words).env("KUBECONFIG", "kubeconfig:gone:far");
    let has = |image| cluster.docker("image inspect").arg(image).attempt().is_ok();

    cluster.check("nothing goes without consent", || {
        let before = cluster.traces();
        let listed = prune("--dry-run").ok();
        for part in
            ["e2e-prune-half (half-made)", "kindrs/node:v1.0.0", ".cache/kindrs", "kind-gone"]
        {
            assert_contains(&listed, part);
        }
        assert_contains(&prune("").exits(1).stderr, "--yes");
        prune("").stdin("n\n").exits(1);
        assert_eq!((cluster.traces(), prune("--dry-run").ok()), (before, listed));
    });
    cluster.check("only what is ours and dead goes", || {
        prune("--older-than 1h").stdin("y\n").ok();
        assert_eq!([&cluster, &half, &foreign].map(|c| c.containers().len()), [1, 0, 1]);
        assert_eq!(
            [node_image(), "kindrs-test/derived", "kindrs/node:v1.0.0"].map(has),
            [true, true, false]
        );
        assert!(!cluster.path(".cache/kindrs/download").exists());
        assert!(!cluster.read("gone").contains("kind-gone"));
        assert_contains(&cluster.read("far"), "kind-far");
        assert_eq!(cluster.read("kubeconfig"), own);
    });
    cluster.check("--older-than takes working clusters, but only ours", || {
        prune("--older-than 1s --yes").ok();
        assert_eq!([&cluster, &foreign].map(|c| c.containers().len()), [0, 1]);
        assert!(!cluster.read("kubeconfig").contains(&cluster.name));
    });
    cluster.docker("rmi kindrs-test/derived").ok();
}

/// Creates the cluster while `prune`, which has seen it half made, is held back.
fn create_while_pruning(cluster: &Cluster) {
    let creating = Gate::before(&cluster.path("create.sock"), "/logs?");
    let create = cluster.creation("kindrs", "").words("--wait 0s");
    let mut create = create.env("DOCKER_HOST", &creating.engine).background();
    creating.await_request();
    let pruning = Gate::before(&cluster.path("prune.sock"), "_lock");
    let mut prune = cluster.kindrs("prune --yes").env("DOCKER_HOST", &pruning.engine).background();
    pruning.await_request();
    drop(creating);
    assert_eq!(create.wait(), Some(0), "{}", create.stderr());
    drop(pruning);
    assert_eq!(prune.wait(), Some(0), "{}", prune.stderr());
    assert_eq!(cluster.containers().len(), 1, "prune has deleted the new cluster");
}

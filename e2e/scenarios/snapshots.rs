//! Saving clusters and bringing them back.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{FileExt, PermissionsExt};

use crate::checks::snapshots::{
    assert_state, change, check_late_kill, create_and_save, restore_under_a_watch,
};
use crate::support::{BUSYBOX, Cluster, Gate, assert_contains, dropping_requests};

#[test]
fn a_snapshot_brings_its_cluster_back() {
    let config = "nodes: [{extraPortMappings: [{containerPort: 80, hostPort: 18090}]}]";
    let cluster = Cluster::reserve("snapshot");
    let progress = create_and_save(&cluster, config);
    cluster.check("a one-node create prints few steps, and none of its inner ones", || {
        let steps = progress.lines().filter(|line| line.contains(" • ")).count();
        assert!((1..=7).contains(&steps), "{progress}");
        for word in ["seed", "subnet"] {
            assert!(!progress.to_lowercase().contains(word), "{progress}");
        }
    });
    let on_it = |words: &str| cluster.kindrs(words).arg(&cluster.name);
    cluster.check("the cluster runs on, and the snapshot is listed", || {
        change(&cluster);
        assert_contains(&cluster.kindrs("get snapshots").ok(), &cluster.name);
        assert_contains(&on_it("create snapshot").exits(1).stderr, "already");
        assert_contains(&cluster.kindrs("create snapshot a/b").exits(1).stderr, "not a valid name");
        assert_contains(&cluster.kindrs("restore snapshot absent").exits(1).stderr, &cluster.name);
    });
    cluster.check("a failed restore leaves the cluster as it was", || {
        let port = config.replace("18090", "18091");
        cluster.application(&port).ok();
        let before = (cluster.traces(), cluster.container_ids());
        let _taken = TcpListener::bind("0.0.0.0:18090").unwrap();
        assert_contains(&on_it("restore snapshot").exits(1).stderr, "as it was before");
        assert_eq!((cluster.traces(), cluster.container_ids()), before);
        assert_state(&cluster, "changed");
    });
    cluster.check("restoring over the cluster", || {
        let traces = cluster.traces().len();
        let kubeconfig = cluster.read("kubeconfig");
        restore_under_a_watch(&cluster);
        assert_state(&cluster, "saved");
        assert_eq!((cluster.traces().len(), cluster.read("kubeconfig")), (traces, kubeconfig));
    });
    check_late_kill(&cluster);
    cluster.check("the file is private, and is refused when damaged", || {
        assert_contains(&on_it("export snapshot").arg("file").exits(0).stderr, "keys");
        let file = fs::File::options().read(true).write(true).open(cluster.path("file")).unwrap();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let before = cluster.traces();
        let middle = file.metadata().unwrap().len() / 2;
        let mut byte = [0];
        file.read_exact_at(&mut byte, middle).unwrap();
        file.write_all_at(&[!byte[0]], middle).unwrap();
        assert_contains(
            &cluster.kindrs("import snapshot file --as other").exits(1).stderr,
            "damaged",
        );
        file.write_all_at(&byte, middle).unwrap();
        assert_eq!(cluster.traces(), before);
    });
    cluster.check("a snapshot that cannot be checked is not called damaged", || {
        let engine =
            dropping_requests(&cluster.path("drop.sock"), |request| request.contains("sha256sum"));
        let refusal = on_it("restore snapshot").env("DOCKER_HOST", engine).exits(1).stderr;
        assert!(!refusal.contains("damaged") && !refusal.contains("delete"), "{refusal}");
    });
    cluster.check("a restore under another cluster's name touches nothing", || {
        let before = cluster.container_ids();
        let refusal = on_it("restore snapshot").env("KIND_CLUSTER_NAME", "other").exits(1).stderr;
        assert_contains(&refusal, r#"not of "other""#);
        assert_eq!(cluster.container_ids(), before);
    });
    cluster.check("a snapshot that is damaged on the engine is refused", || {
        let index = format!("kindrs-snapshot-{}", cluster.name);
        let label = r#"{{index .Labels "io.kindrs.snapshot.files"}}"#;
        let volume = cluster.docker("volume inspect --format").arg(label).arg(index).ok();
        let run = cluster.docker("run --rm --volume").arg(format!("{volume}:/v")).arg(BUSYBOX);
        run.words("sh -c").arg("for file in /v/*.var.tar; do echo >>$file; done").ok();
        let before = cluster.inspect("control-plane", "{{.Id}} {{.State.StartedAt}}");
        assert_contains(&on_it("restore snapshot").exits(1).stderr, "damaged");
        assert_eq!(cluster.inspect("control-plane", "{{.Id}} {{.State.StartedAt}}"), before);
    });
    cluster.check("restoring a deleted cluster from the file", || {
        cluster.kindrs("delete cluster").ok();
        on_it("delete snapshot").ok();
        // Its images are on the engine by then, and nothing uses them yet.
        let gate = Gate::before(&cluster.path("gate.sock"), "/containers/create");
        let import = cluster.kindrs("import snapshot file").env("DOCKER_HOST", &gate.engine);
        let mut import = import.background();
        gate.await_request();
        let listed = cluster.kindrs("prune --dry-run").ok();
        drop(gate);
        assert_eq!(import.wait(), Some(0), "{}", import.stderr());
        // The cache is there to be pruned.
        let listed: String = listed.lines().filter(|l| !l.contains("kindrs-cache-")).collect();
        assert!(!listed.contains("kindrs/snapshot") && !listed.contains("volume"), "{listed}");
        on_it("restore snapshot").ok();
        assert_state(&cluster, "saved");
    });
    cluster.check("delete leaves nothing", || {
        on_it("delete snapshot").ok();
        assert!(!cluster.docker("volume ls --quiet").ok().contains("kindrs-vault"));
        assert_eq!(cluster.docker("images --quiet kindrs/snapshot").ok(), "");
    });
}

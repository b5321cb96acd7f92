//! Saving clusters and bringing them back.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::json;

use crate::support::{
    BUSYBOX, Cluster, Gate, Pod, assert_contains, claim, dropping_requests, eventually, node_image,
    relay_to_engine, same, service, setting,
};

const LAYERED: &str = "kindrs-test/layered";

/// A cluster with state of each kind, saved under its own name.
fn saved(name: &str, config: &str) -> Cluster {
    let cluster = Cluster::reserve(name);
    cluster.kindrs("delete snapshot").arg(&cluster.name).ok();
    let image = node_image();
    cluster.creation("kindrs", config).arg("--image").arg(image).ok();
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
    cluster
}

fn change(cluster: &Cluster) {
    cluster.in_pod("web", "echo changed >/data/file").ok();
    cluster.kubectl("delete configmap saved").ok();
    cluster.kubectl("create configmap changed").ok();
}

fn assert_state(cluster: &Cluster, state: &str) {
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
fn restore_under_a_watch(cluster: &Cluster) {
    let version = |words, path| cluster.get(words, path).parse::<u64>().unwrap();
    let seen = version("configmap changed", ".metadata.resourceVersion");
    cluster.kindrs("restore snapshot").arg(&cluster.name).ok();
    assert!(version("configmap saved", ".metadata.resourceVersion") > seen);
    let watch = format!("/api/v1/configmaps?watch=true&timeoutSeconds=5&resourceVersion={seen}");
    assert_contains(&cluster.kubectl("get --raw").arg(watch).ok(), r#""code":410"#);
}

#[test]
fn a_snapshot_brings_its_cluster_back() {
    let config = "nodes: [{extraPortMappings: [{containerPort: 80, hostPort: 18090}]}]";
    let cluster = saved("snapshot", config);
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
        let (traces, kubeconfig) = (cluster.traces().len(), cluster.read("kubeconfig"));
        restore_under_a_watch(&cluster);
        assert_state(&cluster, "saved");
        assert_eq!((cluster.traces().len(), cluster.read("kubeconfig")), (traces, kubeconfig));
    });
    cluster.check("the file is private, and is refused when damaged", || {
        assert_contains(&on_it("export snapshot").arg("file").exits(0).stderr, "keys");
        let file = fs::File::options().read(true).write(true).open(cluster.path("file")).unwrap();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let (before, middle, mut byte) =
            (cluster.traces(), file.metadata().unwrap().len() / 2, [0]);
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

#[test]
#[ignore = "run by hack/matrix"]
fn signals_change_nothing_and_a_stopped_cluster_can_be_saved() {
    let cluster = saved("snapshot-signals", "");
    let on_it = |words: &str| cluster.kindrs(words).arg(&cluster.name);
    change(&cluster);
    let before = (cluster.traces(), cluster.container_ids());
    cluster.check("an interrupted save leaves the cluster running", || {
        let (sender, pausing) = mpsc::channel();
        let engine = relay_to_engine(&cluster.path("engine.sock"), move |request| {
            if request.contains("/pause") && sender.send(()).is_ok() {
                std::thread::sleep(Duration::from_secs(2));
            }
        });
        let mut saving =
            cluster.kindrs("create snapshot cut").env("DOCKER_HOST", engine).background();
        pausing.recv_timeout(Duration::from_secs(120)).unwrap();
        assert_eq!(saving.end_with("INT"), Some(1));
        assert_eq!((cluster.traces(), cluster.container_ids()), before);
        assert_state(&cluster, "changed");
    });
    cluster.check("an interrupted restore starts the previous containers", || {
        let mut restoring = on_it("restore snapshot").background();
        restoring.await_stderr("Booting nodes");
        assert_eq!(restoring.end_with("TERM"), Some(1));
        assert_eq!((cluster.traces(), cluster.container_ids()), before);
        eventually("a healthy cluster", || cluster.kindrs("status").attempt());
        assert_state(&cluster, "changed");
    });
    cluster.check("a stopped cluster stays so, and its snapshot runs", || {
        cluster.kindrs("stop cluster").ok();
        on_it("delete snapshot").ok();
        on_it("create snapshot").ok();
        assert_eq!(cluster.inspect("control-plane", "{{.State.Status}}"), "exited");
        on_it("restore snapshot").ok();
        assert_state(&cluster, "changed");
    });
    on_it("delete snapshot").ok();
}

#[test]
#[ignore = "run by hack/matrix"]
fn an_ha_snapshot_outlives_a_kill_and_moves_to_another_engine() {
    let cluster = saved("snapshot-ha", "nodes: [{}, {}, {}, {role: worker}]");
    let on_it = |words: &str| cluster.kindrs(words).arg(&cluster.name);
    change(&cluster);
    cluster.check(
        "after a restore that was killed early, start brings the previous cluster back",
        || {
            let before = (cluster.traces(), cluster.container_ids());
            let gate = Gate::before(&cluster.path("gate.sock"), "--extract");
            let mut restoring =
                on_it("restore snapshot").env("DOCKER_HOST", &gate.engine).background();
            gate.await_request();
            restoring.end_with("KILL");
            drop(gate);
            cluster.kindrs("start cluster").ok();
            assert_eq!((cluster.traces(), cluster.container_ids()), before);
            assert_state(&cluster, "changed");
        },
    );
    cluster.check("after one that was killed late, start keeps what was written since", || {
        let mut restoring = on_it("restore snapshot").background();
        restoring.await_stderr("Waiting until the cluster is usable");
        restoring.end_with("KILL");
        eventually("a write", || cluster.kubectl("create secret generic since").attempt());
        assert_contains(&cluster.kindrs("status").exits(1).stderr, "restore is unfinished");
        cluster.kindrs("start cluster").ok();
        cluster.kubectl("get secret since").ok();
        assert_state(&cluster, "saved");
    });
    cluster.check("restoring", || {
        change(&cluster);
        restore_under_a_watch(&cluster);
        assert_state(&cluster, "saved");
        eventually("etcd", || same(cluster.healthy_etcd_members("control-plane")?, 3));
    });
    cluster.check("on an engine that has no image", || {
        on_it("export snapshot").arg("file").ok();
        cluster.kindrs("delete cluster").ok();
        let there = || cluster.run("nsenter").words(&setting("E2E_OTHER_ENGINE"));
        there().words("kindrs import snapshot file --as moved").ok();
        let restored = there().words("kindrs restore snapshot moved").attempt();
        let read = || there().words("kubectl exec web -- cat /data/file").attempt();
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            restored.unwrap();
            eventually("the pod", || same(read()?, "saved"));
        }));
        there().words("kindrs delete cluster --name").arg(&cluster.name).ok();
        there().words("kindrs delete snapshot moved").ok();
        assert!(checked.is_ok());
    });
    on_it("delete snapshot").ok();
}

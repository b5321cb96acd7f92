//! Snapshots of stopped and HA clusters, under signals, and on another engine.

use std::sync::mpsc;
use std::time::Duration;

use crate::checks::snapshots::{
    assert_state, change, check_late_kill, create_and_save, restore_under_a_watch,
};
use crate::support::{Cluster, Gate, eventually, relay_to_engine, same, setting};

#[test]
#[ignore = "run by hack/matrix"]
fn signals_change_nothing_and_a_stopped_cluster_can_be_saved() {
    let cluster = Cluster::reserve("snapshot-signals");
    create_and_save(&cluster, "");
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
    let cluster = Cluster::reserve("snapshot-ha");
    create_and_save(&cluster, "nodes: [{}, {}, {}, {role: worker}]");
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
    check_late_kill(&cluster);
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

#[test]
#[ignore = "part of hack/matrix"]
fn a_member_that_joins_a_restored_cluster_gets_its_present_data() {
    let cluster = Cluster::create("regrown", "");
    cluster.kindrs("delete snapshot e2e-regrown").ok();
    cluster.kubectl("create configmap note --from-literal text=saved").ok();
    cluster.kindrs("create snapshot e2e-regrown").ok();
    cluster.kindrs("restore snapshot e2e-regrown").ok();
    cluster.kindrs("delete snapshot e2e-regrown").ok();
    cluster.kubectl(r#"patch configmap note --patch {"data":{"text":"later"}}"#).ok();
    cluster.kindrs("create node --role control-plane").ok();
    let read = "kubectl --server https://localhost:6443 get configmap note -o jsonpath='{.data.text} {.metadata.resourceVersion}'";
    let [first, second] =
        ["control-plane", "control-plane2"].map(|node| cluster.on_node(node, read).ok());
    assert!(first.starts_with("later "), "{first}");
    assert_eq!(second, first);
}

//! Clones of a cluster of several nodes.

use serde_json::json;

use crate::support::{Cluster, Gate, assert_contains, eventually, same, service};

const NODES: &str = "
networking: {apiServerPort: 16443, loadBalancer: true}
nodes: [{replicas: 3}, {role: worker, extraPortMappings: [{containerPort: 80, hostPort: 18092}]}]";

#[test]
#[ignore = "run by hack/matrix"]
fn an_ha_clone_is_a_cluster_of_its_own() {
    let original = Cluster::reserve("original");
    original.kindrs("delete snapshot e2e-original").ok();
    let before = original.traces();
    original.write_project(NODES);
    original.kindrs("create cluster --config project/cluster.yaml").ok();
    original.apply(&[service("db", json!({"type": "LoadBalancer"}))]);
    original.kubectl("label node").arg(original.node("worker")).arg("tier=mine").ok();
    let address = |of: &Cluster| {
        Some(of.get("service db", ".status.loadBalancer.ingress[0].ip"))
            .filter(|ip| !ip.is_empty())
            .ok_or("none".to_owned())
    };
    let original_address = eventually("an address", || address(&original));
    original.kindrs("create snapshot e2e-original").ok();

    // Its name holds the original's.
    let clone = Cluster::reserve("original-2");
    let cloning = || original.creation_of(&clone, "--from-snapshot e2e-original");
    original.check(
        "one that was killed is not passed off as whole, and one that was interrupted goes",
        || {
            let traces = original.traces();
            let gate = Gate::before(&original.path("gate.sock"), "--extract");
            let mut interrupted = cloning().env("DOCKER_HOST", &gate.engine).background();
            gate.await_request();
            interrupted.signal("INT");
            drop(gate);
            assert_eq!(interrupted.wait(), Some(1));
            assert_eq!(original.traces(), traces);
            let mut killed = cloning().words("-v 1").background();
            killed.await_stderr("Writing the saved objects");
            killed.end_with("KILL");
            eventually("the refusal", || {
                let said = clone.kindrs("start cluster").exits(1).stderr;
                if said.contains("was cut short") { Ok(()) } else { Err(said) }
            });
            let advice = clone.kindrs("status").exits(1).stderr;
            assert_contains(&advice, "kindrs delete cluster");
            assert!(!advice.contains("kindrs start"), "{advice}");
            clone.kindrs("delete cluster").ok();
        },
    );
    original.check("its API server does not listen before etcd has the objects", || {
        let gate = Gate::before(&original.path("etcd.sock"), r#""2379"]"#);
        let mut create = cloning().env("DOCKER_HOST", &gate.engine).background();
        gate.await_request();
        let on_first = |script| clone.on_node("control-plane", script);
        eventually("etcd", || on_first("pgrep -x etcd").attempt());
        let listeners = on_first("sleep 3; ss --listening --tcp --numeric --processes").ok();
        drop(gate);
        assert_eq!(create.wait(), Some(0), "{}", create.stderr());
        assert!(listeners.contains("etcd") && !listeners.contains("kube-apiserver"), "{listeners}");
    });
    original.check("its first kubelet does not wait for the load balancer", || {
        let journal = clone.on_node("control-plane", "journalctl --boot --unit kubelet").ok();
        assert_contains(&journal, "proxyconnect tcp: dial tcp 127.0.0.1:1");
    });
    original.check("it works, and has its own nodes, etcd and addresses", || {
        clone.assert_project_works("rows");
        clone.assert_healthy();
        clone.assert_pod_routes();
        clone.assert_start_left_no_trace();
        assert_eq!(
            clone.get("nodes --selector tier=mine", ".items[*].metadata.name"),
            clone.node("worker")
        );
        eventually("another address", || same(address(&clone)? != original_address, true));
        clone.in_db("echo cloned >/data/rows").ok();
        original.assert_project_works("rows");
        original.assert_healthy();
    });
    original.kindrs("delete cluster").ok();
    original.check(
        "it outlives its original and its snapshot, and changes as any cluster does",
        || {
            original.kindrs("delete snapshot e2e-original").ok();
            clone.kindrs("delete node").arg(clone.node("control-plane")).ok();
            clone.kindrs("create node").ok();
            clone.kindrs("stop cluster").ok();
            clone.kindrs("start cluster").ok();
            clone.assert_healthy();
            eventually("the data", || same(clone.in_db("cat /data/rows").attempt()?, "cloned"));
        },
    );
    clone.kindrs("delete cluster").ok();
    assert_eq!(original.traces(), before);
}

#[test]
#[ignore = "run by hack/matrix"]
fn parallel_tests_each_get_a_clone() {
    let home = Cluster::create("parallel", "");
    home.store_data("control-plane");
    home.kindrs("delete snapshot e2e-parallel").ok();
    home.kindrs("create snapshot e2e-parallel").ok();
    home.kindrs("delete cluster").ok();
    home.check("from run and from the Rust API at once", || {
        let mut run = home.kindrs("run --from-snapshot e2e-parallel -- kubectl exec keeper -- grep precious /data/file").background();
        let clone = futures::executor::block_on(kindrs::Cluster::builder().from_snapshot("e2e-parallel").create()).unwrap();
        let read = home.run("kubectl").words("exec keeper -- cat /data/file").env("KUBECONFIG", clone.kubeconfig());
        assert_eq!(read.ok(), "precious");
        assert_eq!(run.wait(), Some(0), "{}", run.stderr());
    });
    home.check("a name that is too long is refused", || {
        let create =
            home.kindrs("create cluster --from-snapshot e2e-parallel --name").arg("x".repeat(55));
        assert_contains(&create.exits(1).stderr, "use at most");
    });
    home.kindrs("delete snapshot e2e-parallel").ok();
}

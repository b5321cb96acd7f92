//! Pools, through the command line.

use serde_json::json;

use crate::support::{BUSYBOX, Cluster, OWN_HEADER, Pod, assert_contains, eventually, same};

#[test]
fn every_lease_gets_a_clean_cluster_of_its_own() {
    let home = Cluster::reserve("pool");
    home.kindrs("pool delete e2e").ok();
    let before = home.traces();
    home.write("cluster.yaml", format!("{OWN_HEADER}setup: [{{images: {BUSYBOX}}}]"));
    home.kindrs("pool create e2e --size 2 --config cluster.yaml").ok();
    let run = |script: &str| home.kindrs("pool run e2e --logs logs -- sh -ec").arg(script);
    let usage = || {
        let pools = home.kindrs("get pools --output json").json();
        [&pools[0]["ready"], &pools[0]["leased"]].map(|count| count.as_u64().unwrap())
    };
    let hold = |mark: &str| {
        let script =
            format!("kubectl create namespace {mark}; echo $KIND_CLUSTER >{mark}; exec sleep 300");
        let holder =
            home.run("setsid").words("kindrs pool run e2e -- sh -ec").arg(script).background();
        eventually("a lease", || same(home.read(mark).is_empty(), false));
        holder
    };

    home.check("all clusters are ready, and the name is taken", || {
        assert_eq!(usage(), [2, 0]);
        assert_contains(&home.kindrs("pool create e2e").exits(1).stderr, "already");
        assert_contains(&home.kindrs("pool run absent -- true").exits(1).stderr, "no pool named");
    });
    home.check("a command finds nothing of the last one, and may reset without consent", || {
        for _ in 0..3 {
            run("kubectl create namespace mine; kindrs reset; kubectl create namespace mine").ok();
        }
        assert_contains(&run("kindrs create baseline").exits(1).stderr, "is a pool's");
    });
    home.check("the logs of a failure hold what the test has cleaned up, and no Secret", || {
        let dying = json!({"command": ["sh", "-c", "echo the true cause; exit 3"]});
        home.write(
            "pod.json",
            Pod::named("test/operator")
                .container(dying)
                .spec(json!({"restartPolicy": "Never"}))
                .build()
                .to_string(),
        );
        let script = "kubectl create namespace test
            until kubectl create --filename pod.json; do sleep 0.1; done
            kubectl create secret generic login --from-literal key=hunter2 --save-config
            kubectl create deployment stuck --image absent.test/none
            kubectl wait --namespace test pod/operator --for jsonpath={.status.phase}=Failed
            kubectl delete --namespace test pod operator
            # The kubelet does this within a minute.
            kindrs exec -- sh -c 'rm -rf /var/log/pods/test_*'
            echo $KIND_CLUSTER_NAME >name; exit 7";
        home.run("rm").words("-rf logs").ok();
        run(script).exits(7);
        let found =
            |text: &str| home.run("grep").words("-rlF").arg(text).arg("logs").output().stdout;
        assert_contains(&found("the true cause"), "/removed-pods/test_operator_");
        assert_contains(&home.read("logs/cluster/deleted/pods.yaml"), "exitCode: 3");
        assert_contains(&home.read("logs/cluster/events.txt"), "Pod test/operator");
        assert_contains(&home.read("logs/cluster/objects/secrets.yaml"), "login");
        assert_contains(&home.read("logs/summary.txt"), "Deployment default/stuck");
        assert_eq!([found("hunter2"), found("aHVudGVyMg")], ["", ""]);
        let node = format!("{}-control-plane", home.read("name").trim());
        assert!(
            !home
                .docker("exec")
                .arg(node)
                .words("ls /var/log/removed-pods")
                .ok()
                .contains("operator")
        );
    });
    home.check("holders get different clusters, and a lease ends with SIGKILL", || {
        let mut holders = [hold("first"), hold("second")];
        assert_ne!(home.read("first"), home.read("second"));
        assert_eq!(usage(), [0, 2]);
        assert_contains(
            &home.kindrs("pool run e2e --wait 1s -- true").exits(1).stderr,
            "still leased",
        );
        let mut waiting =
            run("kubectl create namespace first; echo $KIND_CLUSTER >third").background();
        for holder in &mut holders {
            holder.kill_group();
            assert_eq!(waiting.wait(), Some(0), "{}", waiting.stderr());
        }
        assert_eq!(home.read("third"), home.read("first"));
        home.run("sh").arg("-c").arg("rm -rf tmp/kindrs-run-*").ok();
    });
    home.check("a cluster that cannot be reset is replaced", || {
        let id = "docker inspect --format {{.Id}} $KIND_CLUSTER-control-plane";
        let broken = run(&format!("{id}; kindrs stop cluster --timeout 0s")).exits(0);
        assert_contains(&broken.stderr, "Replacing");
        assert_ne!(run(&format!("kubectl get nodes >&2; {id}")).ok(), broken.stdout.trim());
    });
    home.check("deleting it leaves nothing", || {
        home.kindrs("pool delete e2e").ok();
        assert_eq!(home.traces(), before);
    });
    home.check("a pool outlasts its time to live while it is leased, and then goes", || {
        let script = "mkfifo end
            cat end | kindrs pool lease --ttl 1s | { read -r lease; sleep 3; kindrs get pools; echo $lease; echo >end; }";
        let output = home.run("sh").arg("-ec").arg(script).ok();
        let (pool, lease) = output.split_once('\n').unwrap();
        assert_eq!(serde_json::from_str::<serde_json::Value>(lease).unwrap()["pool"], pool);
        eventually("the pool to go", || same(home.traces(), &before[..]));
    });
}

//! `reset` and `create baseline` on one node, with a setup and with Secrets encrypted at rest.

use std::time::Duration;

use serde_json::{Value, json};

use crate::checks::reset::{assert_state, make_a_mess, random_changes_are_undone, state};
use crate::support::{Cluster, ENCRYPTED, Pod, assert_contains, claim, eventually, same};

const NODE: &str = "control-plane";

#[test]
fn a_reset_undoes_whatever_a_test_has_done() {
    let cluster = Cluster::reserve("reset");
    cluster.write_project(ENCRYPTED);
    let created =
        cluster.kindrs("create cluster --config project/cluster.yaml --output json").json();
    assert_eq!(created["nodes"][0]["name"], cluster.node(NODE));
    assert_contains(&cluster.read("kubeconfig"), created["server"].as_str().unwrap());
    let baseline = state(&cluster);
    let reset = || cluster.kindrs("reset --yes").ok();
    let containers = || {
        cluster.get("pods --all-namespaces", ".items[*].status.containerStatuses[*].containerID")
    };

    cluster.check("it lists what it would destroy, and needs consent", || {
        make_a_mess(&cluster);
        let listed = cluster.kindrs("reset --dry-run").ok();
        for line in [
            "delete bits.other.test test/stuck",
            "revert configmaps default/note",
            "delete pods test/stubborn",
        ] {
            assert_contains(&listed, line);
        }
        assert_contains(&cluster.kindrs("reset").exits(1).stderr, "--yes");
        let on_terminal = |answer| {
            cluster
                .run("script")
                .words("-qec")
                .arg(format!("kindrs reset --name {}", cluster.name))
                .arg("/dev/null")
                .stdin(answer)
        };
        assert_contains(&on_terminal("n\n").exits(1).stdout, "delete namespaces test");
        cluster.kubectl("get namespace test").ok();
        on_terminal("y\n").ok();
        assert_state(&cluster, &baseline, "the mess");
    });
    cluster.check("names, addresses and ports are free at once, and other pods run on", || {
        let before = containers();
        make_a_mess(&cluster);
        reset();
        cluster.kubectl("create configmap probe --dry-run=server").ok();
        assert!(!cluster.kubectl("api-resources").ok().contains("other.test"));
        let left = cluster.on_node(
            NODE,
            "pgrep -f 'sleep [4]242' || ss -ltn | grep 18080 || iptables-save | grep 18081 || true",
        );
        assert_eq!(left.ok(), "");
        assert_eq!(containers(), before);
    });
    cluster.check("an open watch sees ordinary events", || watch(&cluster));
    cluster.check("a changed volume has its data again, and a new one is gone", || {
        let web = || {
            cluster.get("pods --namespace web", ".items[*].status.containerStatuses[*].containerID")
        };
        let before = web();
        cluster.in_db("echo spoilt >/data/rows; mkdir /data/new").ok();
        cluster.start(&[claim("new", json!({})), Pod::named("new").with_claim("new").build()]);
        reset();
        cluster.assert_project_works("rows");
        assert_state(&cluster, &baseline, "writes to volumes");
        assert_eq!(web(), before);
    });
    cluster.check("--restart restarts the setup's pods, and no others", || {
        let dns = || cluster.get("pods --namespace kube-system", ".items[*].metadata.uid");
        let before = dns();
        cluster.kubectl("exec --namespace web deployment/web -- touch /dev/shm/memory").ok();
        cluster.kindrs("reset --yes --restart").ok();
        cluster.kubectl("exec --namespace web deployment/web -- test ! -e /dev/shm/memory").ok();
        cluster.assert_project_works("rows");
        assert_eq!(dns(), before);
    });
    cluster.check("the next reset finishes one that was killed", || {
        cluster.in_db("echo spoilt >/data/rows").ok();
        cluster.kubectl("delete configmap note").ok();
        let mut killed = cluster.kindrs("reset --yes -v 1").background();
        while !killed.stderr().contains("reset: ") {
            assert!(!killed.has_ended(), "{}", killed.stderr());
            std::thread::sleep(Duration::from_millis(2));
        }
        assert_eq!(killed.end_with("KILL"), None);
        reset();
        cluster.assert_project_works("rows");
        assert_state(&cluster, &baseline, "a killed reset");
    });
    cluster.check("random changes", || random_changes_are_undone(&cluster, 0..3, 8));
    cluster.check("no shim outlives its pod", || {
        let count = |name| cluster.on_node(NODE, &format!("pgrep --count {name}")).ok();
        eventually("them to end", || same(count("containerd-shim"), count("pause")));
    });
    cluster.check("a program that keeps writing is named", || {
        let writer = format!("while :; do kubectl --context kind-{} create --raw /api/v1/namespaces/default/configmaps -f map.json; done", cluster.name);
        cluster.write("map.json", json!({"metadata": {"generateName": "endless-"}}).to_string());
        let _writers = [(); 3].map(|()| cluster.run("sh").arg("-c").arg(&writer).background());
        eventually("a write", || same(cluster.kubectl("get configmaps").ok().contains("endless-"), true));
        let refusal = eventually("a refusal", || cluster.kindrs("reset --yes").attempt().err().ok_or("it found a gap".into()));
        assert_contains(&refusal, "keeps creating configmaps default/endless-");
    });
    cluster.check("create baseline moves it, and another config is refused", || {
        reset();
        cluster.in_db("echo later >/data/rows").ok();
        cluster.kindrs("create baseline").ok();
        cluster.in_db("echo spoilt >/data/rows").ok();
        reset();
        cluster.assert_project_works("later");
        assert_eq!(cluster.on_node(NODE, "ls /var/lib/kindrs/baselines | wc -l").ok(), "1");
        cluster.write(
            "project/cluster.yaml",
            cluster.read("project/cluster.yaml") + "nodes: [{labels: {a: b}}]\n",
        );
        cluster.kindrs("apply --config project/cluster.yaml").ok();
        assert_contains(
            &cluster.kindrs("reset --yes").exits(1).stderr,
            "another config was applied",
        );
    });
}

fn watch(cluster: &Cluster) {
    let version = |object: &Value| {
        object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap()
    };
    let path = "/api/v1/namespaces/default/configmaps";
    let start = version(&cluster.kubectl("get --raw").arg(path).json());
    let watch = format!(
        "exec kubectl --context kind-{} get --raw '{path}?watch=1&resourceVersion={start}' >events",
        cluster.name
    );
    let _watch = cluster.run("sh").arg("-c").arg(watch).background();
    for words in ["create configmap a", "create configmap b", "delete configmap note"] {
        cluster.kubectl(words).ok();
    }
    let events = |count| {
        eventually("the events", || same(cluster.read("events").matches('\n').count(), count));
        cluster
            .read("events")
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect::<Vec<Value>>()
    };
    events(3);
    cluster.kindrs("reset --yes").ok();
    let events = events(6);
    assert!(
        events.is_sorted_by(|one, next| version(&one["object"]) < version(&next["object"])),
        "{events:?}"
    );
    let mut seen: Vec<_> = events[3..]
        .iter()
        .map(|event| format!("{} {}", event["type"], event["object"]["metadata"]["name"]))
        .collect();
    seen.sort();
    assert_eq!(seen, [r#""ADDED" "note""#, r#""DELETED" "a""#, r#""DELETED" "b""#]);
}

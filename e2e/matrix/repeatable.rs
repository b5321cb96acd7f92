//! A setup that comes from the cache gives what running it would give.

use serde_json::json;

use crate::support::setups::{build, map, run_cached, write_setup};
use crate::support::{BUSYBOX, Cluster, OWN_HEADER, Pod, Registry, assert_contains, version};

const HIT: &str = "Found the setup in the cache";
const SAVED: &str = "Saved the setup in the cache";

#[test]
#[ignore = "run by hack/matrix"]
fn a_pod_that_never_restarts_runs_after_a_hit() {
    let home = Cluster::reserve("once");
    home.empty_setup_cache();
    let once = Pod::named("once").spec(json!({"restartPolicy": "Never"}));
    home.write("once.yaml", once.build().to_string());
    write_setup(&home, &format!("{{images: {BUSYBOX}}}, {{manifests: once.yaml}}"));
    for words in [SAVED, HIT] {
        let (_, said) = run_cached(&home, "", "", "kubectl exec once -- true");
        assert_contains(&said, words);
        assert_contains(&said, "cannot stand for setup step 2");
    }
    home.empty_setup_cache();
}

#[test]
#[ignore = "run by hack/matrix"]
fn variables_and_modes_are_inputs() {
    let home = Cluster::reserve("inputs");
    home.empty_setup_cache();
    home.write("file", "");
    let script =
        "kubectl create configmap seen --from-literal=all=$NAMED,$OTHER,$(stat -c %a file)";
    let step = json!({"run": {"command": ["sh", "-c", script], "inputs": "file", "env": "NAMED"}});
    write_setup(&home, &step.to_string());
    for (variables, mode, seen, words) in [
        ("NAMED=a OTHER=a", "600", "a,,600", SAVED),
        ("NAMED=a OTHER=b", "600", "a,,600", HIT),
        ("NAMED=b", "600", "b,,600", SAVED),
        ("NAMED=b", "700", "b,,700", SAVED),
    ] {
        home.run("chmod").arg(mode).arg("file").ok();
        let ask = "kubectl get configmap seen --output jsonpath={.data.all}";
        let (found, said) = run_cached(&home, variables, "", ask);
        assert_eq!(found, seen);
        assert_contains(&said, words);
    }
    home.empty_setup_cache();
}

#[test]
#[ignore = "run by hack/matrix"]
fn an_entry_is_not_served_once_its_tag_has_moved() {
    let home = Cluster::reserve("moved");
    home.empty_setup_cache();
    let registry = Registry::start(&home, 5447);
    let host = &registry.host;
    let password = Registry::PASSWORD;
    let image = json!({"image": format!("{host}/app:1"), "imagePullPolicy": "IfNotPresent"});
    home.write("app.yaml", Pod::named("app").container(image).build().to_string());
    let registries =
        format!("[{{host: '{host}', username: ci, password: {password}, ca: {{path: 5447.pem}}}}]");
    let config = format!("{OWN_HEADER}registries: {registries}\nsetup: [{{manifests: app.yaml}}]");
    home.write("cluster.yaml", config);
    let mut pushed = "";
    for (version, words) in [("old", SAVED), ("old", HIT), ("new", "has moved"), ("new", HIT)] {
        if std::mem::replace(&mut pushed, version) != version {
            build(&home, "e2e-moved", version);
            registry.push(&home, "e2e-moved", "app:1");
            home.docker("rmi e2e-moved").ok();
        }
        let (found, said) = run_cached(&home, "", "", "kubectl exec app -- sh -c 'echo $VERSION'");
        assert_eq!(found, version);
        assert_contains(&said, words);
    }
    assert_eq!(home.empty_setup_cache(), 1);
}

#[test]
#[ignore = "run by hack/matrix"]
fn an_entry_that_does_not_become_ready_is_replaced() {
    let cluster = Cluster::reserve("unready");
    cluster.empty_setup_cache();
    // It starts only if the step before it has left a file on the node, outside all that is saved.
    let mount = json!({"volumeMounts": [{"name": "flag", "mountPath": "/flag"}]});
    let volumes =
        json!({"volumes": [{"name": "flag", "hostPath": {"path": "/run/flag", "type": "File"}}]});
    cluster.write("app.yaml", Pod::named("app").container(mount).spec(volumes).build().to_string());
    let touch = "{run: {command: [sh, -c, 'docker exec $KIND_CLUSTER_NAME-control-plane touch /run/flag'], inputs: []}}";
    write_setup(&cluster, &format!("{{images: {BUSYBOX}}}, {touch}, {{manifests: app.yaml}}"));
    let create = || {
        cluster.kindrs("create cluster --config cluster.yaml --cache --wait 20s").exits(0).stderr
    };
    assert_contains(&create(), SAVED);
    cluster.kindrs("delete cluster").ok();
    let said = create();
    assert!(
        said.contains("cannot use setup-cache-") && said.contains(SAVED) && !said.contains(HIT),
        "{said}"
    );
    cluster.in_pod("app", "ls /flag").ok();
    assert_eq!(cluster.empty_setup_cache(), 1);
}

#[test]
#[ignore = "run by hack/matrix"]
fn a_file_serves_a_runner_that_has_built_its_own_node_image() {
    const IMAGE: &str = "kindrs/node:v1.34.99";
    let home = Cluster::reserve("rebuilt");
    home.empty_setup_cache();
    home.write("app.yaml", map("app", json!({})));
    write_setup(&home, "{manifests: app.yaml}");
    let flags = format!("--cache-dir files --image {IMAGE}");
    for (build, words) in [(1, SAVED), (2, HIT)] {
        // Like two builds, these differ in their IDs, and not in their labels or their number of layers.
        let file = format!("FROM kindrs/node:{}\nENV BUILD={build}", version());
        home.docker("build - --tag").arg(IMAGE).env("DOCKER_BUILDKIT", "0").stdin(file).ok();
        let id = home.docker("inspect --format {{.Id}}").arg(IMAGE).ok();
        let (_, said) = run_cached(&home, "", &flags, "kubectl get configmap app");
        home.empty_setup_cache();
        home.docker("rmi").arg(IMAGE).ok();
        home.docker("inspect").arg(id).exits(1);
        assert_contains(&said, words);
    }
}

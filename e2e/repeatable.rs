//! A setup gives one result, whether it runs in a new cluster, again in an old one, or comes from the cache.

use serde_json::{Value, json};

use crate::support::{
    BUSYBOX, Cluster, OWN_HEADER, Pod, Registry, assert_contains, claim, deployment, version,
};

const HIT: &str = "Found the setup in the cache";
const SAVED: &str = "Saved the setup in the cache";

fn map(name: &str, data: Value) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
        .to_string()
}

fn write_setup(home: &Cluster, steps: &str) {
    home.write("cluster.yaml", format!("{OWN_HEADER}setup: [{steps}]"));
}

#[test]
fn apply_gives_what_a_new_cluster_would_get() {
    let cluster = Cluster::reserve("repeat");
    let write_base =
        |other| cluster.write("base.yaml", map("app", json!({"db": "production", "other": other})));
    let write_values = |note| cluster.write("values.yaml", format!("note: {note}"));
    write_base("a");
    write_values("a");
    cluster.write("override.yaml", map("app", json!({"db": "test"})));
    cluster.write("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}");
    cluster.write(
        "chart/templates/map.yaml",
        map("web", json!({"db": "chart", "note": "{{ .Values.note }}"})),
    );
    let attempt = |steps: &str, flags: &str| {
        write_setup(&cluster, steps);
        cluster.kindrs("apply --config cluster.yaml").words(flags)
    };
    let apply = |steps: &str| attempt(steps, "").ok();
    let db = |name: &str| cluster.get(&format!("configmap {name}"), ".data.db");
    let patch = |name: &str| {
        let command =
            ["kubectl", "patch", "configmap", name, "--patch", r#"{"data": {"db": "patched"}}"#];
        json!({"run": {"command": command, "inputs": []}})
    };
    let (base, both) =
        ("{manifests: base.yaml}", "{manifests: base.yaml}, {manifests: override.yaml}");
    apply(both);

    cluster.check("a later step still wins after an earlier one has changed", || {
        write_base("b");
        apply(both);
        assert_eq!((db("app"), apply(both)), ("test".into(), String::new()));
    });
    cluster.check("a step that is dropped or moved no longer wins", || {
        apply(base);
        assert_eq!(db("app"), "production");
        apply(both);
        assert_eq!(db("app"), "test");
        apply("{manifests: override.yaml}, {manifests: base.yaml}");
        assert_eq!(db("app"), "production");
        apply(&format!("{base}, {}", patch("app")));
        assert_eq!(db("app"), "patched");
        assert_eq!(attempt(base, "--dry-run").ok(), "setup  step 1: apply base.yaml");
        apply(base);
        assert_eq!(db("app"), "production");
    });
    let chart = format!("{base}, {{chart: {{name: web, source: chart, values: values.yaml}}}}");
    cluster.check("the same holds over a chart, and earlier steps are left alone", || {
        let steps = format!("{chart}, {}", patch("web"));
        apply(&steps);
        write_values("b");
        assert!(apply(&steps).starts_with("setup  step 2"));
        assert_eq!(cluster.get("configmap web", ".data.*"), "patched b");
        apply(&chart);
        assert_eq!(db("web"), "chart");
    });
    cluster.check("--prune removes what the setup has made and dropped, but no data", || {
        let others = [map("extra", json!({})), map("mine", json!({"db": "theirs"}))];
        cluster.kubectl("create configmap mine").ok();
        cluster.write("extra.yaml", others.join("\n---\n"));
        cluster.write("claim.yaml", claim("rows", json!({})).to_string());
        apply(&format!("{base}, {{manifests: claim.yaml}}, {{manifests: extra.yaml}}"));
        assert_contains(&attempt(base, "").exits(0).stderr, "ConfigMap default/extra");
        assert_contains(
            &attempt(base, "--prune").exits(1).stderr,
            "PersistentVolumeClaim default/rows",
        );
        cluster.kubectl("get configmap extra web").ok();
        let plan = attempt(&format!("{base}, {{manifests: claim.yaml}}"), "--prune").ok();
        assert_contains(&plan, "remove release default/web\nremove ConfigMap default/extra");
        cluster.kubectl("get pvc rows").ok();
        assert_eq!(
            cluster.get("configmaps", ".items[*].metadata.name"),
            "app kube-root-ca.crt mine"
        );
    });
    cluster.check("pods get the new version of a loaded image", || {
        let mut web = deployment("web", 1);
        web["spec"]["template"]["spec"]["containers"][0]["image"] = "e2e-repeat:1".into();
        cluster.write("web.yaml", web.to_string());
        let steps = "{images: 'e2e-repeat:1'}, {manifests: web.yaml}";
        for version in ["old", "new"] {
            build(&cluster, "e2e-repeat:1", version);
            apply(steps);
            cluster.docker("rmi e2e-repeat:1").ok();
            assert_eq!(
                cluster.kubectl("exec deployment/web -- sh -c").arg("echo $VERSION").ok(),
                version
            );
        }
    });
    cluster.check("an object that a later one replaces still has to be valid", || {
        cluster.write(
            "twice.yaml",
            format!("{}\n---\n{}", map("app", json!(["a"])), map("app", json!({}))),
        );
        assert_contains(
            &attempt("{manifests: twice.yaml}", "").exits(1).stderr,
            "ConfigMap default/app",
        );
    });
    cluster.check("a step that times out leaves no process", || {
        let script = "sleep 300 & echo $! >pids; setsid sleep 300 & echo $! >>pids; env -i sleep 300 & echo $! >>pids; wait";
        let step = json!({"run": {"command": ["sh", "-c", script]}, "timeout": "1s"});
        assert_contains(&attempt(&step.to_string(), "").exits(1).stderr, "did not end within");
        let pids = cluster.read("pids");
        assert_eq!(pids.lines().count(), 3);
        // That of a process which has ended is empty, even before it is reaped.
        let runs = |pid: &&str| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
        assert_eq!(pids.lines().find(runs), None);
    });
}

/// Makes a busybox whose variable `VERSION` tells it from others.
fn build(home: &Cluster, name: &str, version: &str) {
    let container = home.docker("create").arg(BUSYBOX).ok();
    home.docker("commit --change")
        .arg(format!("ENV VERSION={version}"))
        .arg(&container)
        .arg(name)
        .ok();
    home.docker("rm").arg(container).ok();
}

/// Runs a script in a cluster from `cluster.yaml`. Returns what it printed, and what kindrs said.
fn run_cached(home: &Cluster, variables: &str, flags: &str, script: &str) -> (String, String) {
    let run = home.run("env").words(variables).words("kindrs run --config cluster.yaml --cache");
    let output = run.words(flags).words("-- sh -ec").arg(script).exits(0);
    (output.stdout.trim().into(), output.stderr)
}

#[test]
fn what_a_copy_would_lack_is_not_cached() {
    let home = Cluster::reserve("fleeting");
    home.empty_setup_cache();
    home.write("db.yaml", Pod::named("db").build().to_string());
    let fill = "{run: {command: [kubectl, exec, db, --, touch, /www/rows], inputs: []}}";
    write_setup(&home, &format!("{{images: {BUSYBOX}}}, {{manifests: db.yaml}}, {fill}"));
    let (_, said) = run_cached(&home, "", "", "kubectl exec db -- ls /www/rows");
    assert_contains(&said, "not cached: during setup step 3");
    assert_contains(&said, "/www/rows has changed in the Pod default/db");
    assert_eq!(home.empty_setup_cache(), 0);
}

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
    let (host, password) = (&registry.host, Registry::PASSWORD);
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

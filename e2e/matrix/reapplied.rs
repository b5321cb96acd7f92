//! A setup gives one result, whether it runs in a new cluster, again in an old one, or comes from the cache.

use serde_json::json;

use crate::support::setups::{build, map, run_cached, write_setup};
use crate::support::{BUSYBOX, Cluster, Pod, assert_contains, claim, deployment};

#[test]
#[ignore = "part of hack/matrix"]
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
    let base = "{manifests: base.yaml}";
    let both = "{manifests: base.yaml}, {manifests: override.yaml}";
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
        assert_eq!(cluster.get("configmap web", ".data.db}{' '}{.data.note"), "patched b");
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
        // The command line of a process that has ended is empty, even before it is reaped.
        let runs = |pid: &&str| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
        assert_eq!(pids.lines().find(runs), None);
    });
}

#[test]
#[ignore = "part of hack/matrix"]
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

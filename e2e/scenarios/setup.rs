//! A config's `setup`, from its first run to its clones.

use serde_json::json;

use crate::checks::sleep::job;
use crate::support::{Cluster, OWN_HEADER, Pod, assert_contains, claim, eventually, same, thing};

const CONFIG: &str = "--config project/cluster.yaml";

/// A kubelet that was refused has watches that back off, and may fail to start pods for ten seconds.
#[track_caller]
fn assert_kubelet_was_never_refused(cluster: &Cluster) {
    let log = "journalctl _SYSTEMD_INVOCATION_ID=$(systemctl show --property InvocationID --value kubelet)";
    let log = cluster.on_node("control-plane", log).ok();
    assert_contains(&log, "Started kubelet");
    let refusal =
        log.lines().find(|line| line.contains("reflector") && line.contains("connection refused"));
    assert_eq!(refusal, None);
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_made() {
    let home = Cluster::reserve("setup-refusals");
    home.write_project("");
    let before = home.traces();
    let refusal = |steps: &str| {
        home.write("project/bad.yaml", format!("{OWN_HEADER}setup: [{steps}]"));
        home.kindrs("create cluster --config project/bad.yaml").exits(1).stderr
    };
    home.write("project/values/values.yaml", "replicas: 2");
    home.write("project/empty.yaml", "# kind: Pod");
    home.write("project/hidden/.list.yaml", "{apiVersion: v1, kind: List, items: {kind: Pod}}");
    for (steps, words) in [
        ("{images: absent}", "image \"absent\" is not present"),
        (
            "{images: webhook.tar}, {manifests: deploy/absent.yaml}",
            "setup step 2 (apply deploy/absent.yaml)",
        ),
        ("{manifests: deploy/things/../../values}", "values.yaml: document 1 has no `apiVersion`"),
        ("{manifests: empty.yaml}", "there is no object in it"),
        ("{manifests: hidden}", ".list.yaml: document 1: `items` has to be a list"),
        ("{manifests: charts}", "holds no .yaml"),
        ("{run: {command: [./absent]}}", "cannot read ./absent"),
    ] {
        assert_contains(&refusal(steps), words);
    }
    let without_helm = home.kindrs("create cluster").words(CONFIG).env("PATH", home.path("bin"));
    assert_contains(&without_helm.exits(1).stderr, "needs helm");
    let plan = home.kindrs("create cluster --dry-run").words(CONFIG).ok();
    assert_contains(&plan, r#"5: run ["./fill-database", "a b; $c"] on this machine"#);
    assert_eq!((home.traces(), home.read("fills")), (before, String::new()));
}

#[test]
fn a_setup_runs_once_and_its_cluster_can_be_cloned() {
    let cluster = Cluster::reserve("setup");
    cluster.empty_setup_cache();
    cluster.kindrs("delete snapshot e2e-setup").ok();
    let before = cluster.traces();
    cluster.write_project("- run: {command: [sh, -c, 'echo again >>../always']}");
    let first = cluster.kindrs("create cluster --cache").words(CONFIG).exits(0).stderr;
    let counts = || (cluster.read("fills").lines().count(), cluster.read("always").lines().count());

    cluster.check("everything works when create returns", || {
        cluster.assert_project_works("rows");
        cluster.assert_start_left_no_trace();
        assert_eq!(
            cluster.get("deployment web --namespace web", ".metadata.annotations.says"),
            "inline ci"
        );
        assert_eq!(cluster.read("fills"), "e2e-setup a b; $c\n");
        assert_contains(&first, "The cache cannot stand for setup step 6");
        assert_contains(&first, "Saved the setup in the cache");
        let table = cluster.kindrs("get snapshots --wide").ok();
        let row = table.lines().find(|line| line.starts_with("setup-cache-")).unwrap();
        assert!(row.contains("iB ") && row.contains(" 1 ") && row.contains(" v1."), "{table}");
    });
    let twin = Cluster::reserve("setup-twin");
    cluster.check("the same inputs come from the cache, under another name", || {
        assert_contains(
            &cluster.creation_of(&twin, "--cache").words(CONFIG).exits(0).stderr,
            "Found the setup in the cache",
        );
        twin.assert_project_works("rows");
        assert_eq!(counts(), (1, 2));
    });
    cluster.check("the lock's container ends with the command", || {
        let label = format!("label=io.kindrs.helper={}", twin.name);
        eventually("it to go", || {
            same(twin.docker("ps --all --quiet --filter").arg(&label).ok(), "")
        });
    });
    let clone = Cluster::reserve("setup-clone");
    cluster.check("two clones run beside their original, with separate data", || {
        cluster.in_db("echo saved >/data/rows").ok();
        cluster.kindrs("create snapshot e2e-setup").ok();
        cluster.creation_of(&clone, "--from-snapshot e2e-setup").ok();
        clone.assert_project_works("saved");
        let all = [&cluster, &twin, &clone];
        for one in all {
            one.in_db(&format!("echo {} >/data/rows", one.name)).ok();
            one.apply(&[thing(&one.name, "blue")]);
        }
        for one in all {
            assert_eq!(one.in_db("cat /data/rows").ok(), one.name);
            assert_eq!(one.get("things", ".items[*].metadata.name"), format!("{} first", one.name));
            assert_eq!(one.get("nodes", ".items[*].metadata.name"), one.node("control-plane"));
            assert_eq!(
                one.get("endpointslice kubernetes", ".endpoints[*].addresses[0]"),
                one.node_address("control-plane")
            );
        }
        clone.assert_start_left_no_trace();
        assert_kubelet_was_never_refused(&clone);
        clone.assert_healthy();
    });
    drop((twin, clone));

    let apply = || cluster.kindrs("apply").words(CONFIG);
    let last = "setup  step 6: run [\"sh\", \"-c\", \"echo again >>../always\"] on this machine";
    cluster.check("apply runs the steps whose inputs have changed or are unknown, and all later ones", || {
        assert_eq!(apply().ok(), last);
        cluster.edit_note(1, 2);
        let expected = format!(
            "setup  step 2: apply deploy/things, deploy/app.yaml\nsetup  step 3: install the chart charts/web as web\nsetup  step 4: wait until job/migrate has Complete=True\nsetup  step 5: run [\"./fill-database\", \"a b; $c\"] on this machine\n{last}"
        );
        assert_eq!(apply().arg("--dry-run").ok(), expected);
        assert_eq!(cluster.get("configmap note", ".data.text"), "version-1");
        assert_eq!(apply().ok(), expected);
        assert_eq!(cluster.get("configmap note", ".data.text"), "version-2");
        assert_eq!(counts(), (2, 4));
    });
    cluster.check("a failure names the step and the object, and keeps the cluster", || {
        let failure = |step: &str| {
            cluster.write("project/bad.yaml", format!("{OWN_HEADER}setup: [{step}]"));
            cluster.kindrs("apply --config project/bad.yaml").exits(1).stderr
        };
        let pod = Pod::named("broken")
            .spec(json!({"restartPolicy": "Never"}))
            .container(json!({"command": ["sh", "-c", "echo no database; exit 3"], "readinessProbe": {"tcpSocket": {"port": 1}}}));
        cluster.write("project/pod.json", pod.build().to_string());
        cluster.write("project/red.json", thing("second", "red").to_string());
        let doomed = |name: &str, policy: &str, annotations| {
            let mut job = job(name, "echo no schema; exit 3");
            job["spec"]["backoffLimit"] = json!(u8::from(policy == "OnFailure"));
            job["spec"]["template"]["spec"]["restartPolicy"] = json!(policy);
            job["metadata"]["annotations"] = annotations;
            job.to_string()
        };
        cluster.write("project/job.json", doomed("retried", "OnFailure", json!({})));
        for (chart, removal) in [("kept", "hook-succeeded"), ("removed", "hook-failed")] {
            let hook = json!({"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": removal});
            cluster.write(&format!("project/{chart}/Chart.yaml"), format!("{{apiVersion: v2, name: {chart}, version: 1.0.0}}"));
            cluster.write(&format!("project/{chart}/templates/job.yaml"), doomed(chart, "Never", hook));
        }
        let failed_job = &["Scheduled: ", "  no schema", "--config project/bad.yaml`"][..];
        for (step, words) in [
            ("{chart: {name: kept, source: ./kept}}", failed_job),
            ("{chart: {name: removed, source: ./removed}}", failed_job),
            ("{manifests: job.json}, {wait: {resource: job/retried, for: condition=Complete}}", failed_job),
            (
                "{manifests: pod.json}",
                &[
                    "setup step 1 (apply pod.json)",
                    "Pod default/broken: it has failed",
                    "Scheduled: ",
                    "  no database",
                    "was kept",
                ][..],
            ),
            ("{manifests: red.json}", &["Thing default/second", "denied the request"]),
            (
                "{wait: {resource: deploy/db, for: 'jsonpath={.spec.replicas}=2'}, timeout: 2s}",
                &["Deployment default/db after 2s", "has \"1\"", "  serving"],
            ),
            ("{run: {command: [sh, -c, 'echo why; exit 7']}}", &["sh exited with 7", "  why"]),
        ] {
            let error = failure(step);
            words.iter().for_each(|word| assert_contains(&error, word));
        }
        cluster.assert_project_works("rows");
    });
    cluster.check("a step's volume needs no helper pod, and the provisioner removes it", || {
        let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": "local-path-storage", "name": "none"}, "spec": {"hard": {"pods": 0}}});
        let pod = Pod::named("early").with_claim("early").spec(json!({"terminationGracePeriodSeconds": 0})).build();
        cluster.apply(&[quota]);
        cluster.write("project/early.yaml", format!("{}\n---\n{pod}", claim("early", json!({}))));
        cluster.write("project/other.yaml", format!("{OWN_HEADER}setup: [{{manifests: early.yaml, timeout: 1m}}]"));
        cluster.kindrs("apply --config project/other.yaml").ok();
        assert_eq!(cluster.in_pod("early", "stat -c %a /data").ok(), "777");
        cluster.kubectl("delete quota none --namespace local-path-storage").ok();
        cluster.kubectl("delete pod/early pvc/early").ok();
        eventually("the directory to go", || {
            same(cluster.on_node("control-plane", "ls /var/local-path-provisioner").ok().contains("early"), false)
        });
    });
    cluster.check("a restore returns when the workloads are back", || {
        cluster.kindrs("restore snapshot e2e-setup").ok();
        cluster.assert_project_works("saved");
        assert_kubelet_was_never_refused(&cluster);
    });
    cluster.kindrs("delete cluster").ok();
    cluster.check("after one byte has changed, the cache misses", || {
        let run = cluster
            .kindrs("run --cache")
            .words(CONFIG)
            .words("-- kubectl get configmap note --output jsonpath={.data.text}")
            .exits(0);
        assert_eq!((run.stdout.as_str(), counts().0), ("version-2", 3));
        assert!(!run.stderr.contains("Found the setup"), "{}", run.stderr);
    });
    cluster.check("prune lists the entries, and nothing else is left", || {
        assert_eq!(
            cluster.kindrs("prune --dry-run").ok().matches("snapshot   setup-cache-").count(),
            2
        );
        cluster.empty_setup_cache();
        cluster.kindrs("delete snapshot e2e-setup").ok();
        assert_eq!(cluster.traces(), before);
    });
}

//! Restarting workloads for new images, and listing and deleting images.

use serde_json::json;

use super::load::{build, has};
use crate::support::app::{URL, edit};
use crate::support::{BUSYBOX, Cluster, Pod, assert_contains, deployment, eventually, same};

/// What `app:dev` serves after `check_reloads`.
pub const LAST_TEXT: &str = "mended";

/// Needs the quick start's cluster.
pub fn check_reloads(cluster: &Cluster) {
    let rebuild = |text: &str| {
        edit(cluster, text);
        cluster.docker("build --network none --tag app:dev .").ok();
    };
    let break_it = || {
        cluster.write("Dockerfile", format!("FROM {BUSYBOX}\nENTRYPOINT [\"/missing\"]\n"));
        cluster.docker("build --network none --tag app:dev .").ok();
    };
    let reload = || cluster.kindrs("load docker-image app:dev --restart");
    cluster.check("only what runs another version is restarted, and the rest is named", || {
        assert_contains(&reload().exits(0).stderr, "No workload was restarted");
        cluster.start(&[Pod::named("alone").container(json!({"image": "app:dev"})).build()]);
        rebuild("third text");
        cluster.kindrs("load docker-image app:dev").ok();
        let said = reload().exits(0).stderr;
        assert_contains(&said, "Pod default/alone is not restarted");
        assert_contains(&said, "Restarting Deployment default/app");
        cluster.assert_shows(URL, "third text");
        cluster.kubectl("delete pod alone").ok();
    });
    cluster.check("an image that does not start fails the restart, with the cause", || {
        break_it();
        assert_contains(
            &reload().words("--wait 4s").exits(1).stderr,
            "gave up on Deployment default/app",
        );
        assert_eq!(cluster.fetch(URL).unwrap(), "third text");
    });
    cluster.check("a StatefulSet that is not ready gets the mended image, and the old one is freed", || {
        let load = |name: &str, command: &str, flags: &str| {
            cluster.write("Dockerfile", format!("FROM {BUSYBOX}\nRUN touch /{name}-layer\nCMD exec {command}\n"));
            cluster.docker("build --network none --tag db:dev .").ok();
            cluster.kindrs("load docker-image db:dev").words(flags).ok();
        };
        let layers = || {
            let find = "find /var/lib/containerd/*.snapshotter.*/snapshots -ignore_readdir_race -maxdepth 3 -name '*-layer' -printf '%f\\n'";
            cluster.on_node("control-plane", find).ok()
        };
        // A pod that crashes would get the new image at the kubelet's next try. This one never does.
        load("old", "sleep 999", "");
        let mut set = deployment("db", 1);
        set["kind"] = json!("StatefulSet");
        let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
        set["spec"]["template"]["spec"] =
            Pod::named("db").container(json!({"image": "db:dev", "readinessProbe": probe})).build()["spec"].take();
        cluster.apply(&[set]);
        eventually("its pod", || same(cluster.get("pods --selector app=db", ".items[*].status.phase"), "Running"));
        assert_eq!(layers(), "old-layer");
        load("new", "serve", "--restart --wait 60s");
        eventually("the old layer to go", || same(layers(), "new-layer"));
        cluster.kubectl("delete statefulset db").ok();
    });
    cluster.check("a watch follows the tag, also past a build that does not start", || {
        let mut watch = cluster.kindrs("load docker-image app:dev --watch").background();
        watch.await_stderr("already has");
        for (text, round) in [("watched", 1), (LAST_TEXT, 2)] {
            rebuild(text);
            cluster.assert_shows(URL, text);
            eventually("the round to end", || {
                same(watch.stderr().matches("new pods are available").count(), round)
            });
        }
        assert_eq!(watch.end_with("INT"), Some(1));
        assert_contains(
            &cluster.kindrs("load docker-image missing:1 --watch").exits(1).stderr,
            "not present",
        );
    });
}

/// Needs a control plane and a worker, both of which have busybox and run it.
pub fn check_inventory(cluster: &Cluster) {
    const NAME: &str = "docker.io/kindrs-test/note:doomed";
    let rows = || cluster.kindrs("get images --output json").json().as_array().unwrap().clone();
    let load =
        |flags: &str| cluster.kindrs("load docker-image").arg(NAME).words(flags).exits(0).stderr;
    build(cluster, NAME, "doomed");
    load("");
    cluster.check("get images tells the loaded ones from the cluster's own", || {
        let row = |part: &str| {
            rows().into_iter().find(|row| row["name"].as_str().unwrap().contains(part)).unwrap()
        };
        let (own, nodes) = (row(NAME), cluster.get("nodes", ".items[*].metadata.name"));
        assert_eq!(
            (&own["loaded"], &own["nodes"]),
            (&json!(true), &json!(nodes.split(' ').collect::<Vec<_>>()))
        );
        assert_eq!(row("kube-proxy")["loaded"], false);
        assert!(cluster.kindrs("get images").ok().lines().any(|line| line == NAME));
        assert_contains(
            &cluster.kindrs("get images --wide").ok(),
            &own["id"].as_str().unwrap()[7..19],
        );
    });
    cluster.check("delete image spares what is needed, and then removes nothing at all", || {
        let all = cluster.kindrs("get images").ok();
        let own = all.lines().find(|name| name.contains("kube-apiserver")).unwrap();
        for (name, words) in [(own, "the cluster itself needs"), (BUSYBOX, "a pod on")] {
            assert_contains(
                &cluster.kindrs("delete image").arg(NAME).arg(name).exits(1).stderr,
                words,
            );
        }
        assert_eq!(cluster.kindrs("get images").ok(), all);
    });
    cluster.check("delete image takes the name and the ID from the nodes that it is given", || {
        let id = rows().into_iter().find(|row| row["name"] == NAME).unwrap()["id"].clone();
        cluster
            .kindrs("delete image kindrs-test/note:doomed --nodes")
            .arg(cluster.node("worker"))
            .ok();
        for name in [NAME, id.as_str().unwrap()] {
            assert_eq!(
                ["control-plane", "worker"].map(|node| has(cluster, node, name)),
                [true, false]
            );
        }
        cluster.kindrs("delete image").arg(NAME).ok();
        assert_contains(&cluster.kindrs("delete image").arg(NAME).exits(0).stderr, "Nothing to do");
    });
    cluster.check("crictl lists containers and removes images", || {
        let crictl = |words: &str| cluster.on_node("control-plane", &format!("crictl {words}"));
        let pod =
            format!("--namespace kube-system pod kube-scheduler-{}", cluster.node("control-plane"));
        let id = cluster
            .get(&pod, ".status.containerStatuses[0].containerID")
            .replace("containerd://", "");
        assert_eq!(crictl("ps -q --name kube-scheduler").ok(), id);
        let listed = crictl("ps -a").ok();
        let row = listed.lines().find(|row| row.starts_with(&id[..13])).unwrap();
        assert!(row.contains(" Running ") && row.contains("kube-scheduler-"), "{listed}");
        for words in ["rmi kindrs-test/note:doomed", "rmi --prune"] {
            load("");
            assert_contains(&crictl(words).ok(), &format!("Deleted: {NAME}"));
            assert!(!has(cluster, "control-plane", NAME));
        }
        assert!(has(cluster, "control-plane", "kindrs-test/busybox:latest"));
        crictl("rmi kindrs-test/note:doomed").exits(1);
    });
}

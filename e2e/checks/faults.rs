//! Faults on the HA cluster, whose pods `client` and `web` are on its first two workers.

use serde_json::{Value, json};

use crate::support::{BUSYBOX, Cluster, assert_contains, eventually, same};

fn status(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.kindrs("status --output json").output().stdout).unwrap()
}

fn leader(cluster: &Cluster) -> Result<String, String> {
    let status = status(cluster);
    let mut members = status["etcd"].as_array().unwrap().iter();
    let leader = members.find(|member| member["leader"] == true && member["healthy"] == true);
    Ok(leader.ok_or(status.to_string())?["name"].as_str().unwrap().to_owned())
}

fn heal(cluster: &Cluster) {
    cluster.kindrs("fault heal").ok();
    cluster.kindrs("status --wait 2m").ok();
    assert_eq!(status(cluster)["faults"], json!([]));
}

pub fn check(cluster: &Cluster) {
    let [worker, worker2] = ["worker", "worker2"].map(|node| cluster.node(node));
    let web = format!("{}:8080", cluster.get("pod web", ".status.podIP"));
    cluster.check("faults that make no sense are refused", || {
        for (words, refusal) in [
            (format!("partition {worker} --from {worker}"), "both sides"),
            (format!("partition {}", cluster.node("external-load-balancer")), "no Kubernetes node"),
            (format!("loss {worker} 101"), "0 to 100"),
            ("freeze absent".to_owned(), "its nodes are"),
        ] {
            assert_contains(&cluster.kindrs("fault").words(&words).exits(1).stderr, refusal);
        }
    });
    cluster.check("a partition parts pods, and spares other nodes", || {
        cluster.kindrs("fault partition").arg(&worker).arg("--from").arg(&worker2).ok();
        cluster.assert_open("client", &[], &[&web]);
        cluster.on_node("worker3", &format!("curl --max-time 10 {web}")).ok();
        assert_eq!(
            status(cluster)["faults"],
            json!([{"node": worker, "kind": "partition", "from": [worker2]}])
        );
        heal(cluster);
        cluster.assert_open("client", &[&web], &[]);
    });
    cluster.check("loss drops its share", || {
        cluster.kindrs("fault loss").arg(&worker2).arg("30").ok();
        let ping = format!("ping -q -c 300 -i 0.005 -W 1 {}", cluster.node_address("worker2"));
        let report = cluster.docker("run --rm --network kind").arg(BUSYBOX).words(&ping).ok();
        let lost: f64 =
            report.split('%').next().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
        // More than five standard deviations.
        assert!((15.0..45.0).contains(&lost), "{report}");
        assert_contains(&cluster.kindrs("status").exits(1).stdout, "loses 30%");
        cluster.kindrs("fault loss").arg(&worker2).arg("0").ok();
        assert_eq!(status(cluster)["faults"], json!([]));
    });
    cluster.check("a frozen node serves nothing until it is healed", || {
        cluster.kindrs("fault freeze").arg(&worker2).ok();
        cluster.assert_open("client", &[], &[&web]);
        assert_eq!(status(cluster)["faults"], json!([{"node": worker2, "kind": "freeze"}]));
        heal(cluster);
        cluster.assert_open("client", &[&web], &[]);
    });
    cluster.check(
        "a crashed node stays down until it is healed, which spares other faults",
        || {
            assert_eq!(
                cluster
                    .get(
                        "pods --all-namespaces --selector k8s-app=kube-dns",
                        ".items[*].spec.nodeName"
                    )
                    .matches("worker")
                    .count(),
                0
            );
            cluster.kindrs("fault crash worker3").ok();
            cluster.kindrs("fault partition worker --from worker2").ok();
            assert_eq!(
                cluster.inspect("worker3", "{{.State.Status}} {{.State.ExitCode}}"),
                "exited 137"
            );
            assert_contains(
                &cluster.kindrs("status --wait 1s").exits(1).stdout,
                "worker3 has lost its power",
            );
            cluster.kindrs("fault heal worker2").ok();
            cluster.assert_open("client", &[&web], &[]);
            assert_eq!(
                status(cluster)["faults"],
                json!([{"node": cluster.node("worker3"), "kind": "crash"}])
            );
            cluster.kindrs("fault heal --wait").ok();
            cluster.on_node("worker3", &format!("curl --max-time 10 {web}")).ok();
            cluster.kindrs("status").ok();
        },
    );
    cluster.check("writes go on without etcd's leader, which then catches up", || {
        let old = eventually("a leader", || leader(cluster));
        let own = |words: &str| {
            let kubectl = "kubectl --server https://localhost:6443 --request-timeout 3s";
            cluster.docker("exec").arg(&old).words(kubectl).words(words)
        };
        cluster.kindrs("fault partition").arg(&old).ok();
        let mut serial = 0;
        eventually("three writes in a row", || {
            (0..3).try_for_each(|_| {
                serial += 1;
                cluster
                    .kubectl(&format!("--request-timeout 5s create configmap cut-{serial}"))
                    .attempt()
                    .map(drop)
            })
        });
        let last = format!("get configmap cut-{serial}");
        own(&last).exits(1);
        eventually("another leader", || same(leader(cluster)? == old, false));
        heal(cluster);
        eventually("the write to arrive", || own(&last).attempt());
        eventually("etcd", || same(cluster.healthy_etcd_members("control-plane")?, 3));
    });
}

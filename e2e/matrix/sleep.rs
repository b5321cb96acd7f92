//! Long sleeps, HA clusters, CronJobs, pools, and every command on a sleeping cluster.

use std::net::UdpSocket;
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use crate::checks::sleep::{FLAGS, Sleepy, job};
use crate::support::{Cluster, Cmd, Pod, ROOT, assert_contains, deployment, eventually, same};

/// Outlasts the kubelet's three minutes for its view of the containers. `E2E_SLEEP` gives other seconds.
fn long_sleep() -> Duration {
    Duration::from_secs(std::env::var("E2E_SLEEP").map_or(200, |secs| secs.parse().unwrap()))
}

#[test]
#[ignore = "part of hack/matrix"]
fn an_ha_cluster_sleeps_as_if_no_time_had_passed() {
    let cluster = &Cluster::reserve("sleep-ha");
    let nodes = "nodes: [{}, {}, {}, {role: worker}, {role: worker}]";
    cluster.creation("kindrs", nodes).words(FLAGS).words("--ingress 18113,18114").ok();
    let mut sleepy = Sleepy::new(cluster, "worker");
    cluster.kubectl("create ingress web --rule localhost/*=web:80").ok();
    sleepy.urls.push("http://localhost:18113/".into());
    cluster.assert_shows(&sleepy.urls[3], "web");
    let token =
        json!({"sources": [{"serviceAccountToken": {"path": "token", "expirationSeconds": 600}}]});
    let probed = json!({
        "livenessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 2, "failureThreshold": 2},
        "volumeMounts": [{"name": "token", "mountPath": "/token"}],
    });
    let volumes = json!({"volumes": [{"name": "token", "projected": token}]});
    cluster.start(&[Pod::named("probed").container(probed).spec(volumes).build()]);
    let history = sleepy.settled_history();
    sleepy.check_every_way_in();
    cluster.check("requests that race the sleep are answered", || _ = sleepy.race_requests(20));
    cluster.check("after a long sleep, no node, pod or leader has changed", || {
        sleepy.sleep("");
        sleep(long_sleep());
        assert_eq!(sleepy.state(), "asleep");
        assert_eq!(sleepy.curl(&sleepy.urls[3]).ok(), "web");
        // Controllers would have acted by now.
        sleep(Duration::from_secs(20));
        assert_eq!(sleepy.history(), history);
        let token = cluster.in_pod("probed", "cat /token/token").ok();
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let review = cluster.kubectl("create --filename - --output json").stdin(review.to_string());
        assert_eq!(review.json()["status"]["authenticated"], true);
        cluster.assert_healthy();
    });
    cluster.check("a watch through the load balancer keeps it awake", || {
        let _watch = cluster.kubectl("get pods --watch").background();
        sleep(Duration::from_secs(1));
        assert_contains(&cluster.kindrs("sleep cluster").exits(1).stderr, "external-load-balancer");
    });
    cluster.check("the nodes' own connections do not, and a new node is watched too", || {
        cluster.kindrs("apply --sleep-after 5s").ok();
        sleepy.await_state("asleep");
        cluster.kindrs("create node").ok();
        sleepy.await_state("asleep");
        let direct = format!("http://{}:30110/", cluster.node_address("worker3"));
        assert_eq!(sleepy.curl(&direct).ok(), "web");
        cluster.kindrs("apply --sleep-after=false").ok();
    });
    sleepy.check_deep_sleep(&sleepy.urls);
    cluster.check("the API is back before kubectl gives up", || {
        sleepy.sleep("--deep");
        cluster.kubectl("get --raw /version").ok();
        cluster.kindrs("exec -- true").ok();
    });
    cluster.check("kind deletes a sleeping cluster, and its watcher goes too", || {
        cluster.kindrs("delete port 18111").ok();
        sleepy.sleep("");
        cluster
            .run(crate::support::setting("REAL_KIND_0_27"))
            .words("delete cluster --name")
            .arg(&cluster.name)
            .ok();
        eventually("the watcher to go", || {
            same(cluster.docker("ps --all").ok().contains("_watcher"), false)
        });
    });
}

#[test]
#[ignore = "part of hack/matrix"]
fn every_command_works_on_a_sleeping_cluster() {
    let cluster = &Cluster::reserve("sleep-commands");
    let config = "networking: {ipFamily: ipv6}";
    cluster.creation("kindrs", config).words(FLAGS).ok();
    let sleepy = Sleepy::new(cluster, "control-plane");
    let assert_works = || {
        sleepy.urls.iter().for_each(|url| cluster.assert_shows(url, "web"));
        cluster.assert_data_kept();
    };
    sleepy.check_every_way_in();
    sleepy.check_deep_sleep(&sleepy.urls);
    cluster.check("a datagram wakes it", || {
        let address = cluster.node_address("control-plane");
        sleepy.sleep("");
        UdpSocket::bind("0.0.0.0:0").unwrap().send_to(b"hello", (address, 30110)).unwrap();
        sleepy.await_state("running");
    });
    cluster.check("it does not sleep while a rollout is under way", || {
        let mut slow = deployment("slow", 1);
        slow["spec"]["minReadySeconds"] = json!(15);
        cluster.apply(&[slow]);
        cluster.kindrs("apply --sleep-after 5s").ok();
        sleep(Duration::from_secs(12));
        assert_eq!(sleepy.state(), "running");
        sleepy.await_state("asleep");
        cluster.kindrs("apply --sleep-after=false").ok();
        assert_eq!(cluster.get("deployment slow", ".status.availableReplicas"), "1");
        cluster.kubectl("delete deployment slow --cascade=foreground").ok();
    });
    cluster.check("it wakes for a CronJob, and then sleeps on", || {
        let due = Timestamp::from_second((Timestamp::now().as_second() + 75) / 60 * 60).unwrap();
        let schedule = due.in_tz("Asia/Kolkata").unwrap().strftime("%M %H * * *").to_string();
        let template = json!({"spec": job("tick", "true")["spec"]});
        let spec = json!({"schedule": schedule, "timeZone": "Asia/Kolkata", "jobTemplate": template});
        cluster.apply(&[json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "tick"}, "spec": spec})]);
        sleepy.sleep("");
        sleepy.await_state("running");
        sleepy.await_state("asleep");
        let made: Timestamp = cluster.get("jobs", ".items[0].metadata.creationTimestamp").parse().unwrap();
        assert!((0..3).contains(&made.duration_since(due).as_secs()), "{made} for {due}");
        assert_eq!(cluster.get("jobs", ".items[0].status.succeeded"), "1");
        cluster.kubectl("delete cronjob tick").ok();
    });
    for flags in ["", "--deep"] {
        cluster.check(&format!("stop and start after `sleep {flags}`"), || {
            sleepy.sleep(flags);
            cluster.kindrs("stop cluster").ok();
            assert_eq!(sleepy.state(), "stopped");
            assert_contains(&cluster.kindrs("sleep cluster").exits(1).stderr, "is stopped");
            cluster.kindrs("start cluster").ok();
            assert_works();
        });
        cluster.check(&format!("a restart of the engine after `sleep {flags}`"), || {
            sleepy.sleep(flags);
            for command in ["down", "up"] {
                Cmd::new(format!("{ROOT}/hack/engine")).arg(command).ok();
            }
            sleepy.await_state("running");
            cluster.kindrs("status --wait").ok();
            assert_works();
        });
    }
    cluster.check("snapshots and apply; a clone has no timers", || {
        cluster.kindrs("apply --ttl 1h").ok();
        sleepy.sleep("");
        cluster.kindrs("create snapshot e2e-sleep").ok();
        sleepy.sleep("");
        cluster.kindrs("restore snapshot e2e-sleep").ok();
        sleepy.sleep("");
        cluster.application(config).ok();
        assert_contains(&cluster.kindrs("get config").ok(), "ttl: 1h");
        assert_works();
        let clone = Cluster::reserve("sleep-clone");
        clone.kindrs("create cluster --from-snapshot e2e-sleep").ok();
        assert!(!clone.kindrs("get config").ok().contains("ttl"));
        clone.kindrs("delete cluster").ok();
    });
    cluster.kindrs("delete snapshot e2e-sleep").ok();
    cluster.check("it goes from sleep to deep sleep by itself, and can be deleted there", || {
        cluster.kindrs("apply --sleep-after 5s --deep-sleep-after 12s").ok();
        sleepy.await_state("asleep");
        sleepy.await_state("deep-sleep");
        cluster.kindrs("delete cluster").ok();
        assert!(!cluster.docker("ps --all").ok().contains(&cluster.name));
    });
}

#[test]
#[ignore = "part of hack/matrix"]
fn a_pools_clusters_sleep_unless_they_are_leased() {
    let home = Cluster::reserve("sleep-pool");
    home.kindrs("pool delete e2e-sleep").ok();
    let before = home.traces();
    home.kindrs("pool create e2e-sleep --size 2").ok();
    home.check("only the free one sleeps, and it serves the next lease", || {
        let states = || {
            let all = home.kindrs("get clusters --output json").json();
            let mut states: Vec<_> =
                all.as_array().unwrap().iter().map(|one| one["state"].to_string()).collect();
            states.sort();
            states.concat().replace('"', " ")
        };
        let mut holder = home.kindrs("pool run e2e-sleep --logs logs -- sleep 300").background();
        eventually("one to sleep", || same(states(), " asleep  running "));
        sleep(Duration::from_secs(15));
        assert_eq!(states(), " asleep  running ");
        home.kindrs("pool run e2e-sleep -- kubectl create namespace mine").ok();
        holder.end_with("TERM");
    });
    home.kindrs("pool delete e2e-sleep").ok();
    assert_eq!(home.traces(), before);
}

//! Moving a cluster to another image.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde_json::json;

use crate::support::disguise::with_older_etcd;
use crate::support::{
    Cluster, Pod, assert_contains, claim, deployment, eventually, node_image, old_image, same,
    service,
};

/// Leaves an object, a replicated Service, and a pod without a controller that has volume data.
fn move_in(cluster: &Cluster) {
    cluster.load_busybox();
    cluster.start(&[
        deployment("web", 2),
        service("web", json!({})),
        claim("data", json!({})),
        Pod::named("keeper").on(&cluster.node("worker")).with_claim("data").build(),
    ]);
    cluster.kubectl("create configmap kept --from-literal answer=42").ok();
    cluster.in_pod("keeper", "echo precious >/data/file").ok();
    cluster.assert_served("keeper", "web");
}

fn assert_nothing_lost(cluster: &Cluster) {
    assert_eq!(cluster.get("nodes", ".items[*].spec.unschedulable"), "");
    assert_eq!(cluster.get("configmap kept", ".data.answer"), "42");
    cluster.assert_served("keeper", "web");
    assert_eq!(cluster.in_pod("keeper", "cat /data/file").ok(), "precious");
    eventually("a healthy status", || cluster.kindrs("status").attempt());
}

/// Has each worker answer on port 9000 with what it gets from the Service, by name.
fn start_askers(cluster: &Cluster) {
    let script = r"printf '#!/bin/sh\necho\ntimeout 8 wget -qO- http://web/\n' >/www/cgi-bin/ask
        chmod +x /www/cgi-bin/ask; exec httpd -f -p 9000 -h /www";
    let asker = |node: &str| {
        Pod::named(&format!("asker-{node}"))
            .on(&cluster.node(node))
            .spec(json!({ "hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet" }))
            .container(json!({ "command": ["sh", "-c", script] }))
            .build()
    };
    cluster.start(&[asker("worker"), asker("worker2")]);
}

/// One of the two workers may be down at any time.
fn is_served(cluster: &str) -> bool {
    ["worker", "worker2"].iter().any(|node| {
        let template = "{{.NetworkSettings.Networks.kind.IPAddress}}";
        let inspect = crate::support::Cmd::new("docker").words("inspect --format").arg(template);
        let ask = || {
            let address = inspect.arg(format!("{cluster}-{node}")).attempt().ok()?.parse().ok()?;
            let mut stream =
                TcpStream::connect_timeout(&SocketAddr::new(address, 9000), Duration::from_secs(1))
                    .ok()?;
            stream.set_read_timeout(Some(Duration::from_secs(10))).ok()?;
            stream.write_all(b"GET /cgi-bin/ask HTTP/1.0\r\n\r\n").ok()?;
            let mut answer = String::new();
            stream.read_to_string(&mut answer).ok().map(|_| answer)
        };
        ask().is_some_and(|answer| answer.contains("\nweb-"))
    })
}

struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
#[ignore = "takes two node images; part of hack/matrix"]
fn an_ha_cluster_serves_throughout_an_upgrade() {
    let config = "nodes: [{}, {}, {}, {role: worker, kubeadmConfigPatches: ['{kind: KubeletConfiguration, maxPods: 66}']}, {role: worker}]";
    let cluster = Cluster::reserve("upgrade");
    let old = with_older_etcd(&cluster, old_image());
    let new = node_image();
    cluster.creation("kindrs", config).arg("--image").arg(&old).ok();
    move_in(&cluster);
    start_askers(&cluster);
    eventually("the Service", || same(is_served(&cluster.name), true));
    let upgrade =
        |image: &str| cluster.kindrs("upgrade cluster --image").arg(image).within_minutes(30);

    let done = AtomicBool::new(false);
    let name = cluster.name.as_str();
    let answers: Vec<bool> = std::thread::scope(|scope| {
        let asker = scope.spawn(|| {
            let ask = || {
                std::thread::sleep(Duration::from_millis(500));
                (!done.load(SeqCst)).then(|| is_served(name))
            };
            std::iter::from_fn(ask).collect()
        });
        let stop = Stop(&done);
        let mut interrupted = upgrade(new).background();
        eventually("kubeadm", || {
            cluster.on_node("control-plane", "pgrep -f '^/usr/local/lib/kubeadm upgrade'").attempt()
        });
        assert_eq!(interrupted.end_with("INT"), Some(1));
        println!("{}", upgrade(new).exits(0).stderr);
        drop(stop);
        asker.join().unwrap()
    });

    cluster.check("the Service answered by name every time", || {
        let misses: Vec<_> = (0..answers.len()).filter(|round| !answers[*round]).collect();
        println!("{} rounds", answers.len());
        assert!(!answers.is_empty() && misses.is_empty(), "no answer in rounds {misses:?}");
    });
    cluster.check("every component is at the new version", || {
        assert_eq!(
            cluster.get("nodes", ".items[*].status.nodeInfo.kubeletVersion"),
            ["v1.34.3"; 5].join(" ")
        );
        eventually("the pods' images", || {
            let images =
                cluster.get("pods --namespace kube-system", ".items[*].spec.containers[0].image");
            same(
                (images.matches(":v1.34.3").count(), images.contains(":v1.33")),
                (3 * 3 + 5, false),
            )
        });
        assert_eq!(
            cluster
                .get(
                    "pods --namespace kube-system --selector component=etcd",
                    ".items[*].spec.containers[0].image"
                )
                .matches(":3.5.30")
                .count(),
            3
        );
        assert_eq!(cluster.get("nodes", ".items[*].status.capacity.pods"), "110 110 110 66 110");
        assert_eq!(cluster.kindrs("get config").ok().matches(&new).count(), 5);
    });
    cluster.check("nothing is lost", || assert_nothing_lost(&cluster));
    cluster.check("a second run does nothing, and there is no way back", || {
        assert_contains(&upgrade(new).exits(0).stderr, "Nothing to do");
        assert_contains(&upgrade(&old).exits(1).stderr, "cannot go back");
    });
    cluster.check("it still grows, and restarts at other addresses", || {
        assert_contains(
            &cluster.kindrs("create node --role control-plane --image").arg(&old).exits(1).stderr,
            "cannot join",
        );
        cluster.kindrs("create node").ok();
        cluster.kindrs("stop cluster").ok();
        let _squatters = cluster.squat("kind");
        cluster.kindrs("start cluster").ok();
        assert_nothing_lost(&cluster);
    });
}

#[test]
#[ignore = "part of hack/matrix"]
fn nodes_keep_their_state_on_another_image() {
    let cluster = Cluster::create("reimage", "nodes: [{role: control-plane}, {role: worker}]");
    move_in(&cluster);
    let image = "kindrs-test/reimaged";
    let container = cluster.docker("create").arg(node_image()).ok();
    cluster.write("extra", "new");
    cluster.docker("cp extra").arg(format!("{container}:/opt/cni/bin/extra")).ok();
    cluster.docker("commit").arg(&container).arg(image).ok();
    cluster.docker("rm").arg(&container).ok();

    cluster.kindrs("upgrade cluster --image").arg(image).ok();
    for node in ["control-plane", "worker"] {
        assert_eq!(cluster.on_node(node, "cat /opt/cni/bin/extra").ok(), "new");
        assert_eq!(cluster.on_node(node, "find /var/lib/containerd -maxdepth 4 -type l").ok(), "");
    }
    assert_nothing_lost(&cluster);
}

#[test]
#[ignore = "part of hack/matrix"]
fn every_control_plane_is_upgraded_when_one_is_ahead_already() {
    let config = format!("nodes: [{{image: '{}'}}, {{image: '{}'}}]", old_image(), node_image());
    let cluster = Cluster::reserve("ahead");
    cluster.creation("kindrs", &config).words("--wait 0s").ok();
    // The second node would pull the kube-proxy of the first one's version.
    let export = "ctr --namespace k8s.io images export --local /proxy.tar registry.k8s.io/kube-proxy:v1.33.4";
    cluster.on_node("control-plane", export).ok();
    cluster.docker("cp").arg(cluster.node("control-plane:/proxy.tar")).arg("proxy.tar").ok();
    cluster.kindrs("load image-archive proxy.tar").ok();
    cluster.kindrs("upgrade cluster --image").arg(node_image()).within_minutes(20).ok();
    for node in ["control-plane", "control-plane2"] {
        let images = cluster.on_node(node, "grep -h image: /etc/kubernetes/manifests/kube-*").ok();
        assert_eq!(images.matches(":v1.34.3").count(), 3, "{images}");
    }
}

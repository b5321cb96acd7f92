//! One plain cluster behind a proxy, shared by the checks that need nothing special.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::sync::mpsc;
use std::sync::mpsc::Receiver;
use std::thread;

use serde_json::json;

use crate::checks::{
    addons, cli, clients, default_name, devices, failures, images, load, shell, volumes,
};
use crate::support::{Cluster, OWN_HEADER, Pod, assert_contains, eventually};

#[test]
fn a_plain_cluster_serves_add_ons_commands_and_clients() {
    let cluster = Cluster::reserve("plain");
    devices::describe();
    let (proxy, requests) = refusing_proxy();
    let created = cluster
        .creation(
            "kindrs",
            &format!("{OWN_HEADER}nodes: [{{}}, {{role: worker, {}}}]", devices::FIELD),
        )
        .env("HTTP_PROXY", &proxy)
        .env("https_proxy", &proxy)
        .env("NO_PROXY", "direct.test")
        .exits(0);
    cluster.check("create writes plain progress to stderr, and nothing to stdout", || {
        assert_eq!(created.stdout, "");
        assert_contains(&created.stderr, "Set kubectl context to \"kind-e2e-plain\"");
        assert!(!created.stderr.contains('\x1b'), "{created}");
    });

    cluster.check("the start leaves no trace, and no component had to start twice", || {
        cluster.assert_start_left_no_trace();
        assert_eq!(cluster.on_node("control-plane", "find /var/log/pods -name 1.log").ok(), "");
    });

    cluster.load_busybox();
    addons::check(&cluster);
    volumes::check(&cluster);
    devices::check(&cluster);
    devices::check_refusal();
    load::check(&cluster);
    images::check_inventory(&cluster);
    clients::check(&cluster);
    default_name::check(&cluster);
    shell::check(&cluster);
    failures::check_name_in_use(&cluster);
    cluster.check("pulls go through the proxy, and cluster traffic does not", || {
        proxy_is_used(&cluster, &requests);
    });
    // This one ends by deleting the cluster.
    cli::check(&cluster);
}

/// A proxy on loopback that reports the first line of each request, and hangs up.
fn refusing_proxy() -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        listener.incoming().flatten().try_for_each(|stream| {
            sender.send(
                BufReader::new(stream).lines().next().and_then(Result::ok).unwrap_or_default(),
            )
        })
    });
    (url, requests)
}

fn proxy_is_used(cluster: &Cluster, requests: &Receiver<String>) {
    let direct = cluster.on_node("worker", "echo $no_proxy").ok();
    for entry in ["direct.test", "10.96.0.0/16", "10.244.0.0/16", ".svc", &cluster.node("worker")] {
        assert!(direct.split(',').any(|listed| listed == entry), "{entry} is not in {direct}");
    }
    assert_eq!(requests.try_iter().collect::<Vec<_>>(), [""; 0]);

    let image = json!({ "image": "registry.test/app", "imagePullPolicy": "Always" });
    cluster.apply(&[Pod::named("pulled").container(image).build()]);
    let request = eventually("a request", || requests.try_recv().map_err(|e| e.to_string()));
    assert_contains(&request, "CONNECT registry.test:443");
}

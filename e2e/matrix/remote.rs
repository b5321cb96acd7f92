//! An engine that is reached over the network.

use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::{io, thread};

use crate::support::{Cluster, assert_contains, setting};

/// Offers the test engine on `address`, for as long as the test process lives.
fn serve_engine(address: &str) -> String {
    let listener = TcpListener::bind((address, 0)).unwrap();
    let host = format!("tcp://{}", listener.local_addr().unwrap());
    let socket = setting("DOCKER_HOST").replace("unix://", "");
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let engine = UnixStream::connect(&socket).unwrap();
            let (to_client, to_engine) = (client.try_clone().unwrap(), engine.try_clone().unwrap());
            thread::spawn(move || {
                _ = io::copy(&mut &client, &mut &to_engine);
                _ = to_engine.shutdown(Shutdown::Write);
            });
            thread::spawn(move || {
                _ = io::copy(&mut &engine, &mut &to_client);
                _ = to_client.shutdown(Shutdown::Write);
            });
        }
    });
    host
}

#[test]
#[ignore = "run by hack/matrix"]
fn a_remote_engine_gets_files_and_gives_a_usable_kubeconfig() {
    let cluster = Cluster::reserve("remote");
    let address = cluster.host_address();
    let engine = serve_engine(&address);
    let config =
        "kind: Cluster\napiVersion: kindrs/v1alpha1\ncloudProvider: {config: {path: cloud}}\n";
    cluster.write("cloud", "first");
    let created = cluster.creation("kindrs", config).env("DOCKER_HOST", &engine).exits(0);
    assert_contains(&created.stderr, "other machines can reach it");
    assert_contains(&cluster.read("kubeconfig"), &format!("https://{address}:"));
    assert_eq!(cluster.readiness(), ["True"]);
    assert_contains(&cluster.get("nodes", ".items[0].spec.taints"), "cloudprovider");

    let stored = || cluster.on_node("control-plane", "cat /etc/kubernetes/cloud-config").ok();
    assert_eq!(stored(), "first");
    cluster.write("cloud", "second");
    assert_eq!(
        cluster.application(config).env("DOCKER_HOST", &engine).ok(),
        "update cloudProvider\n         ~ cloudProvider.config: (hidden) → (hidden)"
    );
    assert_eq!(stored(), "second");
}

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
fn the_kubeconfig_leads_to_a_remote_engines_host() {
    let cluster = Cluster::reserve("remote");
    let address = cluster.host_address();
    let created =
        cluster.creation("kindrs", "").env("DOCKER_HOST", serve_engine(&address)).exits(0);
    assert_contains(&created.stderr, "other machines can reach it");
    assert_contains(&cluster.read("kubeconfig"), &format!("https://{address}:"));
    assert_eq!(cluster.readiness(), ["True"]);
}

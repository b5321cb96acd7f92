//! Another program takes a port in the middle of a create.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crate::support::{Cluster, relay_to_engine};

#[test]
fn a_port_that_is_taken_after_it_was_chosen_gives_way_to_another() {
    let cluster = Cluster::reserve("port-race");
    let before = cluster.traces();
    let taken = Arc::new(Mutex::new(Vec::new()));
    let thief = taken.clone();
    let engine = relay_to_engine(&cluster.path("engine.sock"), move |request| {
        let mut taken = thief.lock().unwrap();
        if let Some(port) = request.split(r#""HostPort":""#).nth(1).filter(|_| taken.len() < 2) {
            let port: u16 = port.split('"').next().unwrap().parse().unwrap();
            taken.push(TcpListener::bind(("127.0.0.1", port)).unwrap());
        }
    });
    cluster.creation("kindrs", "").words("--wait 0s").env("DOCKER_HOST", &engine).ok();
    assert_eq!(taken.lock().unwrap().len(), 2);
    assert_eq!(cluster.node_names(), "control-plane");
    cluster.kindrs("delete cluster").env("DOCKER_HOST", &engine).ok();
    assert_eq!(cluster.traces(), before);
}

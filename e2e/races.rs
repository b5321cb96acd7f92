//! Commands that run at the same time.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crate::safety;
use crate::support::{Background, Cluster, assert_contains, relay_to_engine, sorted_lines};

/// Creates and then deletes clusters all at once, on the kubeconfig of the first.
pub fn share_a_kubeconfig(clusters: &[Cluster], meanwhile: impl FnOnce()) {
    let home = &clusters[0];
    let all = |command: &dyn Fn(&Cluster) -> crate::support::Cmd| {
        let start = |cluster| command(cluster).env("KUBECONFIG", home.path("kubeconfig"));
        let running: Vec<_> = clusters.iter().map(|cluster| start(cluster).background()).collect();
        for mut command in running {
            assert_eq!(command.wait(), Some(0), "{}", command.stderr());
        }
    };
    let contexts = || home.run("kubectl").words("config get-contexts --output name").ok();
    home.run("kubectl").words("config set-context other").ok();
    let before = home.traces();
    all(&|cluster| cluster.creation("kindrs", ""));
    let mut wanted: Vec<_> = clusters.iter().map(|c| format!("kind-{}", c.name)).collect();
    for context in &wanted {
        home.run("kubectl").words("get nodes --context").arg(context).ok();
    }
    wanted.push("other".to_owned());
    assert_eq!(sorted_lines(&contexts()), wanted);
    meanwhile();
    all(&|cluster| cluster.kindrs("delete cluster"));
    assert_eq!(contexts(), "other");
    assert_eq!(home.traces(), before);
}

#[test]
#[ignore = "part of hack/matrix"]
fn clusters_made_at_once_share_a_kubeconfig() {
    let clusters = ["race-a", "race-b"].map(Cluster::reserve);
    share_a_kubeconfig(&clusters, || safety::check_kubeconfig(&clusters[0]));
}

#[test]
#[ignore = "part of hack/matrix"]
fn of_two_commands_on_one_cluster_exactly_one_wins() {
    let cluster = Cluster::reserve("race");
    let mut rivals: [Background; 2] =
        [(); 2].map(|()| cluster.creation("kindrs", safety::SECRETS).words("-v 9").background());
    rivals.iter_mut().for_each(|rival| _ = rival.wait());
    rivals.sort_by_key(|rival| rival.stderr().contains("ERROR"));
    let [mut winner, mut loser] = rivals;
    assert_eq!((winner.wait(), loser.wait()), (Some(0), Some(1)), "{}", loser.stderr());
    assert_eq!(cluster.readiness(), ["True"]);
    safety::check_secrets(&cluster, &winner.stderr());

    cluster.check("a cluster that is being changed cannot be deleted", || {
        let mut growing = cluster.kindrs("create node").background();
        growing.await_stderr("Ensuring images");
        assert_contains(
            &cluster.kindrs("delete cluster").exits(1).stderr,
            "another kindrs command",
        );
        assert_eq!(growing.wait(), Some(0), "{}", growing.stderr());
        assert_eq!(cluster.readiness(), ["True"; 2]);
    });
}

#[test]
fn a_port_that_is_taken_after_it_was_chosen_gives_way_to_another() {
    let cluster = Cluster::reserve("port-race");
    let (before, taken) = (cluster.traces(), Arc::new(Mutex::new(Vec::new())));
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

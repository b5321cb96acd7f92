//! Commands that run at the same time.

use crate::checks::races::share_a_kubeconfig;
use crate::checks::safety;
use crate::support::{Background, Cluster, assert_contains};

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

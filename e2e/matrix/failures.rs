//! A create whose wait runs out.

use crate::checks::failures::NEVER_USABLE;
use crate::support::{Cluster, assert_contains};

#[test]
#[ignore = "part of hack/matrix"]
fn an_expired_wait_is_an_error_that_keeps_the_cluster() {
    let cluster = Cluster::reserve("wait");
    // Long enough for everything else to become ready.
    let output = cluster.creation("kindrs", NEVER_USABLE).words("--wait 25s").exits(1);
    assert_contains(&output.stderr, "not usable after 25s:\n- CoreDNS is not ready");
    assert_eq!(cluster.readiness().len(), 1);
}

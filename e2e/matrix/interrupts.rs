//! A create whose engine dies.

use crate::checks::interrupts::kill_the_engine_in;
use crate::support::Cluster;

#[test]
#[ignore = "part of hack/matrix"]
fn a_create_ends_when_its_engine_dies_and_delete_clears_up() {
    kill_the_engine_in(&Cluster::reserve("engine-dies"), "Waiting for the API");
}

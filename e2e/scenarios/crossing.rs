//! The host and the cluster as one place, on an image that behaves like kind's official ones.

use crate::checks::{crossing, expose, volumes};
use crate::support::setting;

#[test]
fn pods_and_the_host_reach_each_other() {
    let cluster = crossing::create("ipv4", &setting("E2E_OFFICIAL"));
    crossing::check(&cluster);
    expose::check(&cluster);
    expose::check_endings(&cluster);
    volumes::check(&cluster);
}

//! A create explains why the API server crashes.

use crate::checks::diagnosis::{BAD_FLAG, explains};

#[test]
#[ignore = "part of hack/matrix"]
fn a_mistyped_api_server_flag_is_quoted_and_the_logs_are_saved() {
    explains("bad-flag", BAD_FLAG, "unknown flag: --enable-admision-plugins", "pods");
}

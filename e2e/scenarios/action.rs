//! How the GitHub Action finds a kindrs to install.

use serde_json::json;

use crate::support::action::action;
use crate::support::{Cluster, assert_contains};

/// A stand-in for `gh` that knows one release, made from commit `aaa...`.
const GH: &str = r#"#!/bin/bash
case "$1 $2" in
  "api "*) printf '[{"name": "v1.2.3", "commit": {"sha": "%s"}}]' "$(printf 'a%.0s' {1..40})" ;;
  "release view") [[ $3 == v1.2.3 ]] ;;
  "release download")
    tar -czhf "${*: -1}/kindrs-linux-amd64.tar.gz" bin/kindrs && cd "${*: -1}" &&
      shasum -a 256 kindrs-linux-amd64.tar.gz >kindrs-linux-amd64.tar.gz.sha256 ;;
esac"#;

#[test]
fn a_commit_gets_its_release_or_else_a_build() {
    let home = Cluster::reserve("pinned");
    home.write("bin/gh", GH);
    home.write("bin/cargo", "#!/bin/sh\necho building");
    home.run("chmod").words("+x bin/gh bin/cargo").ok();
    let install = |commit: &str| {
        let action = action(&home, json!({"install_only": "true"})).env("RUNNER_ARCH", "X64");
        let action = action.env("GITHUB_ACTION_REPOSITORY", "o/r");
        action.env("GITHUB_ACTION_REF", commit.repeat(40)).ok()
    };
    assert_contains(&install("a"), "tar.gz: OK");
    let kind = home.path(home.read("path").trim()).join("kind");
    assert_contains(&home.run(kind).arg("version").ok(), "kind v");
    assert_eq!(install("b"), "building");
}

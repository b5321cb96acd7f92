//! The output and exit codes of commands that need no cluster.

use crate::checks::shell::completions;
use crate::support::{Cluster, assert_contains};

#[test]
fn an_absent_cluster_is_an_error_only_where_kind_makes_it_one() {
    let cluster = Cluster::reserve("absent");
    for (words, code) in [
        ("get nodes", 0),
        ("delete cluster", 0),
        ("get kubeconfig", 1),
        ("export kubeconfig", 1),
        ("export logs logs", 1),
    ] {
        let output = cluster.kindrs(words).exits(code);
        assert_eq!(output.stdout, "", "{output}");
        assert_contains(&output.stderr, &cluster.name);
    }
    assert_eq!(cluster.kindrs("get nodes -q").exits(0).stderr, "");
}

#[test]
fn usage_errors_exit_with_one() {
    let cluster = Cluster::reserve("usage");
    for words in ["create", "create cluster --wait 5", "delete clusters", "get nodes --bogus"] {
        cluster.kindrs(words).exits(1);
    }
}

#[test]
fn the_version_depends_on_the_name_called() {
    let cluster = Cluster::reserve("version");
    assert_eq!(cluster.kindrs("version -q").ok(), env!("CARGO_PKG_VERSION"));
    let bare = cluster.run("kind").words("version -q").ok();
    // The least that Cluster API's scripts accept.
    assert!(semver::Version::parse(&bare).unwrap() >= semver::Version::new(0, 32, 0), "{bare}");
    let line = cluster.run("kind").arg("version").ok();
    assert!(line.starts_with(&format!("kind v{bare} ")), "{line}");
}

#[test]
fn completions_offer_commands_but_not_the_agent() {
    let home = Cluster::reserve("completions");
    assert_eq!(completions(&home, "kind load d"), ["docker-image"]);
    assert_eq!(completions(&home, "kindrs a"), ["apply"]);
}

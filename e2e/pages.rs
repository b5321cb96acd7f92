//! The first shell example of a page, run as it is written, and the GitHub Action's script.

use crate::support::{BUSYBOX, Cluster, assert_contains};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Returns what it printed.
fn example(page: &str) -> String {
    let text = std::fs::read_to_string(format!("{ROOT}/docs/{page}.md")).unwrap();
    let script = text.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let home = Cluster::reserve("page");
    let before = home.traces();
    home.write("ha.yaml", include_str!("../ha.yaml"));
    home.docker("tag").arg(BUSYBOX).arg("app").ok();
    let output = home.run("bash").arg("-ec").arg(script).attempt();
    home.run("kindrs").words("delete cluster").ok();
    home.run("kindrs").words("delete snapshot ready").ok();
    home.docker("rmi app localhost:5001/app").output();
    let output = output.unwrap_or_else(|story| panic!("{story}"));
    assert_eq!(home.traces(), before);
    output
}

#[test]
#[ignore = "run by hack/matrix"]
fn snapshots() {
    assert_contains(&example("snapshots"), "\nprecious ");
}

#[test]
#[ignore = "run by hack/matrix"]
fn registry() {
    assert_contains(&example("registry"), "pod/app condition met");
}

#[test]
#[ignore = "run by hack/matrix"]
fn services() {
    assert!(example("services").ends_with("\napp\napp"));
}

#[test]
#[ignore = "run by hack/matrix"]
fn faults() {
    assert_eq!(example("faults").matches("Fault: ").count(), 3);
}

#[test]
#[ignore = "run by hack/matrix"]
fn test_authors() {
    assert_contains(&example("test-authors"), " Ready ");
}

#[test]
#[ignore = "run by hack/matrix"]
fn the_action_installs_a_binary_and_creates_a_cluster() {
    let cluster = Cluster::reserve("action");
    let action = |balancer: &str| {
        let settings = "RUNNER_TEMP=tmp GITHUB_PATH=path GITHUB_ENV=env INPUT_BINARY=bin/kindrs \
            INPUT_CONFIG= INPUT_IMAGE= INPUT_REGISTRY=false INPUT_CREATE=true";
        let command = cluster.run("env").words(settings).env("INPUT_NAME", &cluster.name);
        command.env("INPUT_LOAD_BALANCER", balancer).arg(format!("{ROOT}/.github/action"))
    };
    assert_contains(&action("yes").exits(1).stderr, "true or false");
    action("true").ok();
    assert_eq!(cluster.read("env"), "KIND_CLUSTER_NAME=e2e-action\n");
    let kind = cluster.path(cluster.read("path").trim()).join("kind");
    assert_contains(
        &cluster.run(kind).words("get config --name e2e-action").ok(),
        "loadBalancer: true",
    );
}

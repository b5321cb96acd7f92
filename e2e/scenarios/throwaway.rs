//! `run`, the Rust API and the man pages.

use crate::checks::throwaway::kill_and_await_cleanup;
use crate::support::{Cluster, assert_contains, dropping_requests, eventually, same};

#[test]
fn run_passes_on_the_exit_code_and_leaves_nothing() {
    let home = Cluster::reserve("run");
    let before = home.traces();
    let run = |script: &str| home.kindrs("run --logs logs -- sh -ec").arg(script);
    home.check("success", || {
        let script =
            r#"kindrs get nodes; kubectl get nodes --output name; read -r line; echo "$line""#;
        // With it, helm would not ask this cluster.
        let script = format!("helm list >/dev/null; {script}");
        let output = run(&script).env("HELM_KUBECONTEXT", "other").stdin("typed\n").ok();
        let lines: Vec<_> = output.lines().collect();
        assert!(lines[0].starts_with("run-"), "{output}");
        assert_eq!(lines[1..], [&format!("node/{}", lines[0]), "typed"]);
        assert!(!home.path("logs").exists() && !home.path("kubeconfig").exists());
    });
    home.check("failure, with --retain", || {
        let script = "echo $KIND_CLUSTER; echo spoilt >$KUBECONFIG; exit 42";
        let failed = home.kindrs("run --retain --logs logs -- sh -ec").arg(script).exits(42);
        let name = failed.stdout;
        let commands: Vec<_> =
            failed.stderr.lines().filter_map(|line| line.strip_prefix("  kindrs ")).collect();
        home.kindrs(commands[0]).ok();
        home.run("kubectl").words("get nodes").ok();
        home.kindrs(commands[1]).ok();
        assert_contains(
            &home.read(&format!("logs/{}-control-plane/kubelet.log", name.trim())),
            "kubelet",
        );
    });
    home.check("SIGTERM, as from a CI timeout, leaves the logs", || {
        let script = "kindrs reset; kubectl create configmap evidence; touch began; exec sleep 300";
        let mut running = run(script).background();
        eventually("the command", || same(home.path("began").exists(), true));
        assert_eq!(running.end_with("TERM"), Some(143));
        assert_contains(&home.read("logs/cluster/objects/configmaps.yaml"), "evidence");
    });
    home.check("a cluster that cannot be finished is removed", || {
        let engine = dropping_requests(&home.path("engine.sock"), |request| {
            request.contains("/update HTTP")
        });
        assert_contains(&run("true").env("DOCKER_HOST", engine).exits(1).stderr, "restart policy");
        assert_eq!(home.traces(), before);
    });
    home.check("after SIGKILL of its process group, the engine deletes the cluster", || {
        let script =
            "kindrs create port 18093:30080; kindrs stop cluster; echo $PPID >group; sleep 300";
        let _running = home.run("setsid").words("kindrs run -- sh -ec").arg(script).background();
        eventually("the command", || same(home.read("group").is_empty(), false));
        kill_and_await_cleanup(&home, &format!("-{}", home.read("group").trim()), &before);
    });
    home.check("a bad config runs nothing", || {
        home.kindrs("run --config - -- touch ran").stdin("kind: Pod").exits(1);
        assert!(!home.path("ran").exists());
    });
    assert_eq!(home.traces(), before);
}

#[test]
fn the_page_shows_the_example_that_is_run() {
    let page = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/docs/guides/test-authors.md"
    ));
    assert_contains(&page.unwrap(), include_str!("kube_rs.rs"));
}

#[test]
fn each_command_has_a_man_page() {
    let home = Cluster::reserve("man");
    home.kindrs("man pages").ok();
    assert_contains(&home.read("pages/kindrs-create-cluster.1"), r"\-\-load\-balancer");
    assert!(!home.path("pages/kindrs-agent.1").exists());
}

//! `run`, the Rust API and the man pages.

use std::time::Duration;

use crate::support::{BUSYBOX, Cluster, assert_contains, dropping_requests, eventually, same};

#[test]
fn run_passes_on_the_exit_code_and_leaves_nothing() {
    let home = Cluster::reserve("run");
    let before = home.traces();
    let run = |script: &str| home.kindrs("run --logs logs -- sh -ec").arg(script);
    home.check("success", || {
        let script =
            r#"kindrs get nodes; kubectl get nodes --output name; read -r line; echo "$line""#;
        let output = run(script).stdin("typed\n").ok();
        let lines: Vec<_> = output.lines().collect();
        assert!(lines[0].starts_with("run-"), "{output}");
        assert_eq!(lines[1..], [&format!("node/{}", lines[0]), "typed"]);
        assert!(!home.path("logs").exists() && !home.path("kubeconfig").exists());
    });
    home.check("failure", || {
        let name =
            run("echo $KIND_CLUSTER_NAME; echo spoilt >$KUBECONFIG; exit 42").exits(42).stdout;
        assert_contains(
            &home.read(&format!("logs/{}-control-plane/kubelet.log", name.trim())),
            "kubelet",
        );
    });
    home.check("a cluster that cannot be finished is removed", || {
        let engine =
            dropping_requests(&home.path("engine.sock"), |request| request.contains("/update"));
        assert_contains(&run("true").env("DOCKER_HOST", engine).exits(1).stderr, "restart policy");
        assert_eq!(home.traces(), before);
    });
    home.check("a bad config runs nothing", || {
        home.kindrs("run --config - -- touch ran").stdin("kind: Pod").exits(1);
        assert!(!home.path("ran").exists());
    });
    assert_eq!(home.traces(), before);
}

#[test]
#[ignore = "part of hack/matrix"]
fn run_treats_its_command_as_a_shell_would() {
    let home = Cluster::reserve("run");
    let before = home.traces();
    let run = |script: &str| home.kindrs("run --logs logs -- sh -ec").arg(script);
    home.check("a signal reaches the command, which is killed if it stays", || {
        let mut running =
            run("trap 'touch told' TERM; touch began; for i in $(seq 600); do sleep 0.2; done")
                .background();
        eventually("the command", || same(home.path("began").exists(), true));
        assert_eq!(running.end_with("TERM"), Some(137));
        assert!(home.path("told").exists());
    });
    home.check("a command that cannot start gets a shell's code", || {
        home.write("plain", "");
        for (program, code) in [("./absent", 127), ("./plain", 126)] {
            let output = home.kindrs("run --logs logs --").arg(program).exits(code);
            assert_contains(&output.stderr, &format!("cannot run {program}"));
        }
    });
    assert_eq!(home.traces(), before);
}

#[tokio::test]
#[ignore = "part of hack/matrix"]
async fn the_library_cleans_up_after_a_panic_and_after_a_timeout() {
    let home = Cluster::reserve("library");
    let before = home.traces();
    let builder = || kindrs::Cluster::builder().logs(home.path("logs"));
    let refusal =
        builder().config("{kind: Cluster, apiVersion: kindrs/v1alpha1, node: []}").create().await;
    assert_contains(&refusal.unwrap_err().to_string(), "unknown field `node`");
    assert!(tokio::time::timeout(Duration::from_secs(2), builder().create()).await.is_err());
    assert_eq!(home.traces(), before);

    let cluster = tokio::spawn(builder().create()).await.unwrap().unwrap();
    let node = format!("{}-control-plane", cluster.name());
    cluster.load_image(BUSYBOX).await.unwrap();
    assert_contains(
        &home.docker("exec").arg(&node).words("ctr -n k8s.io images list").ok(),
        BUSYBOX,
    );
    assert_contains(&cluster.load_image("absent").await.unwrap_err().to_string(), "absent");
    let failing = std::thread::spawn(move || panic!("a test fails on {cluster:?}"));
    assert!(failing.join().is_err());
    assert_contains(&home.read(&format!("logs/{node}/kubelet.log")), "kubelet");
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

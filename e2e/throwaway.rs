//! `run`, the Rust API and the man pages.

use std::time::{Duration, Instant};

use crate::support::{BUSYBOX, Cluster, assert_contains, dropping_requests, eventually, same};

#[track_caller]
fn kill_and_await_cleanup(home: &Cluster, process: &str, before: &[String]) {
    home.run("kill").words("-s KILL --").arg(process).ok();
    let killed = Instant::now();
    // Only the killed process knew of its kubeconfig.
    home.run("sh").arg("-c").arg("rm -rf tmp/kindrs-run-*").ok();
    eventually("the cluster to go", || same(home.traces(), before));
    eprintln!("the cluster went in {:.1?}", killed.elapsed());
    assert!(killed.elapsed() < Duration::from_secs(15));
}

/// The process that the next test kills.
#[test]
#[ignore = "started by another test"]
fn holder() {
    let Some(file) = std::env::var_os("E2E_HOLDER") else { return };
    let _cluster = futures::executor::block_on(kindrs::Cluster::builder().create()).unwrap();
    std::fs::write(file, std::process::id().to_string()).unwrap();
    std::thread::sleep(Duration::from_secs(300));
}

#[test]
#[ignore = "part of hack/matrix"]
fn the_cluster_of_a_killed_test_goes_by_itself() {
    let home = Cluster::reserve("holder");
    let before = home.traces();
    let holder =
        home.run(std::env::current_exe().unwrap()).words("--ignored --exact throwaway::holder");
    let _holder = holder.env("E2E_HOLDER", "holder").env("PATH", "").background();
    eventually("the cluster", || same(home.read("holder").is_empty(), false));
    // A reaper that had lost its input would have ended the cluster by now.
    std::thread::sleep(Duration::from_secs(3));
    assert_contains(
        &home.docker("ps --filter name=run- --format {{.Names}}").ok(),
        "control-plane",
    );
    kill_and_await_cleanup(&home, &home.read("holder"), &before);
}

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

//! `run` and the Rust API, under signals, panics and timeouts.

use std::time::Duration;

use crate::checks::throwaway::kill_and_await_cleanup;
use crate::support::{BUSYBOX, Cluster, assert_contains, eventually, same};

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
    let holder = home
        .run(std::env::current_exe().unwrap())
        .words("--ignored --exact matrix::throwaway::holder");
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

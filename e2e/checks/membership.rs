//! Control planes that are slow, lost or leaving, on the HA cluster.

use std::time::Duration;

use crate::support::{Cluster, assert_contains, eventually, relay_to_engine};

const HA: &str = include_str!("../../ha.yaml");

pub fn check(cluster: &Cluster) {
    let third = cluster.node("control-plane3");
    cluster.check("status does not take slow members for dead ones", || {
        eventually("a healthy status", || cluster.kindrs("status").attempt());
        let engine = relay_to_engine(&cluster.path("slow.sock"), |request| {
            if request.contains("/exec HTTP") {
                std::thread::sleep(Duration::from_secs(5));
            }
        });
        assert_contains(
            &cluster.kindrs("status").env("DOCKER_HOST", engine).ok(),
            "3 of 3 healthy",
        );
    });
    cluster.check("a control plane whose container is gone still counts", || {
        cluster.docker("rm --force --volumes").arg(&third).ok();
        let status = cluster.kindrs("status").exits(1);
        assert_contains(&status.stderr, &format!("{third} is missing"));
        eventually("etcd's count", || {
            let status = cluster.kindrs("status").output();
            if status.stdout.contains("2 of 3 healthy") { Ok(()) } else { Err(status.to_string()) }
        });
        let delete = cluster.kindrs("delete node").arg(cluster.node("control-plane2"));
        assert_contains(&delete.exits(1).stderr, "quorum");
    });
    cluster.check("apply replaces it", || {
        let plan = cluster.application(HA).ok();
        assert_eq!(plan, format!("forget {third} (its container is gone)\ncreate {third}"));
        cluster.assert_healthy();
    });
    cluster.check("an interrupted removal is finished or undone", || {
        let mut delete = cluster.kindrs("delete node").arg(&third).background();
        delete.await_stderr("Leaving the control plane");
        delete.end_with("INT");
        if cluster.kindrs("status").attempt().is_ok() {
            eventually("the cluster that status calls healthy", || cluster.is_whole());
        }
        cluster.kindrs("start cluster").ok();
        cluster.assert_healthy();
    });
}

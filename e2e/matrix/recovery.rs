//! A command whose API server falls silent.

use crate::support::{Cluster, eventually};

#[test]
#[ignore = "part of hack/matrix"]
fn a_command_ends_when_the_api_falls_silent() {
    let cluster = Cluster::create("silent", "nodes: [{}, {role: worker}]");
    cluster.store_data("worker");
    cluster.kubectl("create poddisruptionbudget keep --selector app=keeper --min-available 1").ok();
    let delete = cluster
        .kindrs("delete node -v 1 --delete-volumes --drain-timeout 1h")
        .arg(cluster.node("worker"));
    let mut delete = delete.background();
    delete.await_stderr("disruption budget");
    // The kubelet would end a server that fails its probes, and so break the connection.
    cluster.on_node("control-plane", "pkill -STOP -x 'kubelet|kube-apiserver'").ok();
    assert_eq!(delete.wait(), Some(1), "{}", delete.stderr());
    cluster.on_node("control-plane", "pkill -CONT -x 'kubelet|kube-apiserver'").ok();
    eventually("the cordon in the status", || {
        let status = cluster.kindrs("status").output();
        if status.stderr.contains("cordoned") { Ok(()) } else { Err(status.to_string()) }
    });
    cluster.kindrs("start cluster").ok();
    cluster.assert_healthy();
    cluster.assert_data_kept();
}

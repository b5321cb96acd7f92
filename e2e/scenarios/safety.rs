//! What is not ours stays as it is.

use crate::support::{BUSYBOX, Cluster, assert_contains};

#[test]
fn a_stranger_with_a_nodes_name_is_left_alone() {
    let cluster = Cluster::reserve("stranger");
    let stranger = cluster.docker("create --name").arg(cluster.node("worker")).arg(BUSYBOX).ok();
    cluster.check("by create and by delete", || {
        let config = "nodes: [{role: control-plane}, {role: worker}]";
        assert_contains(&cluster.creation("kindrs", config).exits(1).stderr, "already exists");
        cluster.kindrs("delete cluster").ok();
        assert_eq!(
            cluster.inspect("worker", "{{.Id}} {{.State.Status}}"),
            format!("{stranger} created")
        );
    });
    cluster.docker("rm").arg(&stranger).ok();
}

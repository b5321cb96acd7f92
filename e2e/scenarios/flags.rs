//! A cluster that is made from flags alone, and the checks that restart or change it.

use crate::checks::cli::check_schema;
use crate::checks::lifecycle::{check_renewal, check_restarts};
use crate::checks::registry::check_local_registry;
use crate::checks::shell::completions;
use crate::support::{Cluster, Pod, assert_contains, service};

#[test]
fn flags_stand_in_for_a_config() {
    let cluster = Cluster::reserve("flags");
    cluster.write("my data/note", "from the host");
    let create = cluster.kindrs("create cluster --workers 1 -p 18400:30400 --mount");
    create.arg("my data:/data:ro").ok();
    cluster.check("the port and the mount work", || {
        assert_eq!(cluster.kindrs("exec worker -- cat /data/note").ok(), "from the host");
        assert_contains(&cluster.kindrs("exec -- touch /data/new").exits(1).stderr, "Read-only");
        cluster.load_busybox();
        cluster.start(&[Pod::named("web").build()]);
        let ports = serde_json::json!([{"port": 8080, "nodePort": 30400}]);
        cluster.apply(&[service("web", serde_json::json!({"type": "NodePort", "ports": ports}))]);
        cluster.assert_shows("http://127.0.0.1:18400", "web");
    });
    cluster.check("get config prints the matching file", || {
        cluster.write("cluster.yaml", cluster.kindrs("get config").ok());
        assert_contains(&cluster.read("cluster.yaml"), "hostPort: 18400");
        assert_contains(&cluster.kindrs("apply -f cluster.yaml").exits(0).stderr, "Nothing to do");
    });
    check_schema(&cluster);
    check_local_registry(&cluster);
    check_renewal(&cluster);
    check_restarts(&cluster, "http://127.0.0.1:18400", "web");
    cluster.check("exec in a stopped node says how to start it", || {
        cluster.docker("kill").arg(cluster.node("worker")).ok();
        assert_contains(&cluster.kindrs("exec worker").exits(1).stderr, "kindrs start cluster");
    });
    cluster.check("completions offer the names of snapshots", || {
        cluster.kindrs("create snapshot e2e-flags").ok();
        let offered = completions(&cluster, "kindrs restore snapshot e2e-f");
        cluster.kindrs("delete snapshot e2e-flags").ok();
        assert_eq!(offered, ["e2e-flags"]);
    });
}

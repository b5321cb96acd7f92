//! What the tests of failing creates share.

use crate::support::{Cluster, assert_contains};

/// One node that has no image for CoreDNS, so the cluster never becomes usable.
pub const NEVER_USABLE: &str = "
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    dns: {imageRepository: absent.test}
";

pub fn check_name_in_use(cluster: &Cluster) {
    cluster.check("a name in use is refused, and its cluster unharmed", || {
        let state = || {
            let node = cluster.inspect("control-plane", "{{.Id}} {{.State.StartedAt}}");
            (cluster.containers(), node, cluster.read("kubeconfig"))
        };
        let before = state();
        let output = cluster.creation("kindrs", "").exits(1);
        assert_contains(&output.stderr, "already exist for a cluster with the name");
        assert_eq!(state(), before);
        cluster.kubectl("get nodes").ok();
    });
}

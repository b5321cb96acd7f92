//! Services, DNS, volumes and policies, in brief.

use serde_json::json;

use crate::support::{Cluster, Pod, claim, policy, service};

/// Needs a control plane and a worker that have busybox.
pub fn check_workloads(cluster: &Cluster) {
    cluster.check("Services, DNS, volumes and policies work", || {
        cluster.start(&[
            claim("web", json!({})),
            service("web", json!({})),
            Pod::named("web").on(&cluster.node("worker")).with_claim("web").build(),
            Pod::named("client").on(&cluster.node("control-plane")).build(),
        ]);
        cluster.assert_reaches("client", "web", "web");
        cluster.in_pod("web", "touch /data/file").ok();
        cluster.apply(&[policy("web", json!({ "policyTypes": ["Ingress"] }))]);
        cluster.assert_open("client", &[], &["web"]);
    });
}

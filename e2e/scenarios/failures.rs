//! A create that cannot succeed says why, and leaves only what it was asked to.

use std::path::Path;

use crate::checks::failures::NEVER_USABLE;
use crate::support::{Cluster, assert_contains};

#[test]
fn a_dry_run_hides_the_secrets_in_patches() {
    let patch = "kubeadmConfigPatches: ['{kind: InitConfiguration, bootstrapTokens: [{token: abcdef.0123456789abcdef}]}']";
    let plan = Cluster::reserve("dry").creation("kindrs", patch).arg("--dry-run").ok();
    assert_contains(&plan, "abcdef.redacted");
    assert!(!plan.contains("0123456789abcdef"), "{plan}");
}

#[test]
fn a_missing_engine_is_named() {
    let cluster = Cluster::reserve("no-engine");
    let host = format!("unix://{}", cluster.path("absent.sock").display());
    let output = cluster.creation("kindrs", "").env("DOCKER_HOST", host).exits(1);
    assert_contains(&output.stderr, "absent.sock");
    assert!(!output.stderr.contains(".rs:"), "{output}");
    assert_eq!(output.stdout, "");
}

#[test]
fn a_bad_config_has_all_its_faults_shown_and_creates_nothing() {
    let cluster = Cluster::reserve("bad-config");
    let config = "kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  podSubnet: 10.244.0.0
nodes:
  - role: control-plane
    extraMount: []
";
    cluster.write("bad.yaml", config);
    let output = cluster.kindrs("create cluster --config bad.yaml").exits(1);
    for part in ["bad.yaml:4", "podSubnet", "bad.yaml:7", "extraMounts"] {
        assert_contains(&output.stderr, part);
    }
    assert_eq!(cluster.containers(), [""; 0]);
}

#[test]
fn a_name_too_long_for_the_load_balancer_creates_nothing() {
    let cluster = Cluster::reserve(&"x".repeat(41));
    let output = cluster.creation("kindrs", include_str!("../../ha.yaml")).exits(1);
    assert_contains(&output.stderr, "at most 40");
    assert_eq!(cluster.containers(), [""; 0]);
}

#[test]
fn a_failed_create_removes_what_it_made_unless_retained() {
    let cluster = Cluster::reserve("rollback");
    // The engine finds out only as it starts this container.
    let config = "
nodes:
  - role: control-plane
  - role: worker
    extraMounts: [{hostPath: /usr, containerPath: /kind/product_name}, {hostPath: new/data, containerPath: /a}]
";
    let volumes = cluster.volumes();

    cluster.check("rollback", || {
        let output = cluster.creation("kindrs", config).exits(1);
        assert_contains(&output.stderr, &cluster.node("worker"));
        assert_contains(&output.stderr, "product_name");
        assert_eq!(cluster.containers(), [""; 0]);
        assert_eq!(cluster.volumes(), volumes);
        assert!(!cluster.path("new").exists());
        assert!(!cluster.read("kubeconfig").contains(&cluster.name));
    });
    cluster.check("--retain", || {
        cluster.creation("kindrs", config).arg("--retain").exits(1);
        assert!(cluster.containers().contains(&cluster.node("worker")));
        cluster.kindrs("delete cluster").ok();
        assert_eq!(cluster.containers(), [""; 0]);
    });
}

#[test]
fn ipvs_is_refused_unless_the_kernel_has_it() {
    let cluster = Cluster::reserve("ipvs");
    let output = cluster.creation("kindrs", "networking: {kubeProxyMode: ipvs}").output();
    // Asked afterwards, because the attempt loads the module if there is one.
    if Path::new("/proc/net/ip_vs").exists() {
        assert_eq!(output.code, Some(0), "{output}");
        assert_contains(&cluster.on_node("control-plane", "cat /proc/net/ip_vs").ok(), "0A600001");
    } else {
        assert_eq!(output.code, Some(1), "{output}");
        assert_contains(&output.stderr, "IPVS");
        assert_eq!(cluster.containers(), [""; 0]);
    }
}

#[test]
fn an_expired_wait_is_only_a_warning_under_the_name_kind() {
    let cluster = Cluster::reserve("wait-kind");
    let output = cluster.creation("kind", NEVER_USABLE).words("--wait 1s").exits(0);
    assert_contains(&output.stderr.to_lowercase(), "warning");
    assert_eq!(cluster.readiness().len(), 1);
}

#[test]
fn a_wait_of_zero_returns_once_the_nodes_have_joined() {
    let cluster = Cluster::reserve("no-wait");
    let output = cluster.creation("kindrs", NEVER_USABLE).words("--wait 0s").exits(0);
    assert!(!output.stderr.to_lowercase().contains("warning"), "{output}");
    assert_eq!(cluster.readiness().len(), 1);
    assert_eq!(cluster.get("deployment coredns -n kube-system", ".status.readyReplicas"), "");
}

#[test]
fn a_bad_variable_is_named_and_leaves_nothing() {
    let cluster = Cluster::reserve("bad-variable");
    for (name, value, flags) in
        [("KINDRS_SPEEDUPS", "-nonsense", ""), ("KINDRS_AGENT", "/absent", "--load-balancer")]
    {
        cluster.check(name, || {
            let before = cluster.traces();
            let refusal = cluster.creation("kindrs", "").words(flags).env(name, value).exits(1);
            assert_contains(&refusal.stderr, name);
            assert_eq!(cluster.traces(), before);
        });
    }
}

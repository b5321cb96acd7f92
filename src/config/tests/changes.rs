use super::diff::{Diff, diff};
use super::*;
use crate::base::error::message;

fn workers(labels: &[&str]) -> ClusterSpec {
    let workers: String =
        labels.iter().map(|label| format!(", {{role: worker, labels: {{n: {label}}}}}")).collect();
    spec(&format!("nodes: [{{role: control-plane}}{workers}]"))
}

fn added(diff: &Diff) -> Vec<&str> {
    diff.add.iter().map(|node| node.name.as_str()).collect()
}

#[test]
fn a_gap_in_the_names_is_filled_by_its_own_node() {
    let wanted = workers(&["a", "b", "c"]);
    let current = wanted.without(|node| node.name == "kind-worker2");
    let diff = diff(&current, &wanted, false).unwrap();
    assert_eq!((added(&diff), diff.update.len(), diff.remove.len()), (vec!["kind-worker2"], 0, 0));
    assert_eq!(current.with_nodes(&diff.add).unwrap(), wanted);
}

#[test]
fn nodes_go_by_order_once_their_names_differ_from_the_configs() {
    let current = workers(&["a", "b", "c", "d"])
        .without(|node| ["kind-worker", "kind-worker3"].contains(&&*node.name));
    assert_eq!(diff(&current, &workers(&["b", "d"]), false).unwrap(), Diff::default());
    assert_eq!(diff(&current, &workers(&["b"]), false).unwrap().remove, ["kind-worker4"]);

    let wanted = workers(&["b", "d", "e"]);
    let first = diff(&current, &wanted, false).unwrap();
    assert_eq!(added(&first), ["kind-worker5"]);
    assert_eq!(
        diff(&current.with_nodes(&first.add).unwrap(), &wanted, false).unwrap(),
        Diff::default()
    );
}

#[test]
fn every_impossible_change_is_named() {
    let wanted = spec(
        "featureGates: {A: true}\nnodes: [{image: other, extraMounts: [{hostPath: /v, containerPath: /var}]}]",
    );
    insta::assert_snapshot!(message(&diff(&spec(""), &wanted, false).unwrap_err()), @r"
    these cannot change in a running cluster:
    - `featureGates`
    - `image` of kind-control-plane
    - the mount at /var of kind-control-plane
    ");
}

#[test]
fn a_port_is_given_up_before_it_is_taken() {
    let port = "extraPortMappings: [{containerPort: 80, hostPort: 80}]";
    let current = spec(&format!("nodes: [{{}}, {{role: worker, {port}}}]"));
    let wanted = spec(&format!("nodes: [{{{port}}}, {{role: worker}}]"));
    assert_eq!(diff(&current, &wanted, false).unwrap().update[0].node.name, "kind-worker");
    assert_eq!(diff(&current, &wanted, true).unwrap().update.len(), 1);
}

#[test]
fn the_first_control_planes_patches_and_the_load_balancer_outlive_it() {
    let whole = spec("nodes: [{kubeadmConfigPatches: ['kind: ClusterConfiguration']}, {}]");
    let left = whole.without(|node| node.name == "kind-control-plane");
    assert!(left.has_load_balancer() && !left.is_first(&left.nodes[0]));
    let printed = parse(
        to_yaml(&left, &Default::default()).unwrap().as_bytes(),
        "c.yaml",
        &Overrides::default(),
    )
    .unwrap()
    .spec;
    assert_eq!(printed.kubeadm_patches, whole.nodes[0].kubeadm_patches);
    assert_eq!(diff(&left, &printed, false).unwrap(), Diff::default());

    let again = left.with_nodes(&diff(&left, &whole, false).unwrap().add).unwrap();
    assert_eq!((again.original_control_plane, again.nodes), (None, whole.nodes));
}

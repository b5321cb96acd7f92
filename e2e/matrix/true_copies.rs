//! Clones of clones, with encrypted Secrets.

use crate::checks::true_copies::token_secret;
use crate::support::{Cluster, ENCRYPTED, OWN_HEADER, eventually, node_image, same};

const NODES: &str = "nodes: [{role: etcd}, {role: control-plane}]\n";

#[test]
#[ignore = "run by hack/matrix"]
fn a_clone_of_a_clone_with_encrypted_secrets_has_its_own_name_and_keys() {
    let original = Cluster::reserve("first");
    original.write("cluster.yaml", format!("{OWN_HEADER}{NODES}{ENCRYPTED}"));
    original.kindrs("create cluster --config cluster.yaml --image").arg(node_image()).ok();
    eventually("the account", || original.kubectl("get serviceaccount default").attempt());
    original.apply(&[token_secret()]);
    eventually("the token", || same(original.secret("token", "token").is_empty(), false));
    let mut parent = original;
    for name in ["second", "third"] {
        let clone = Cluster::reserve(name);
        parent.kindrs("delete snapshot e2e-parent").ok();
        parent.kindrs("create snapshot e2e-parent").ok();
        parent.creation_of(&clone, "--from-snapshot e2e-parent").ok();
        parent.kindrs("delete snapshot e2e-parent").ok();
        assert_eq!(clone.cluster_name_in_kubeadm(), clone.name);
        clone.assert_shares_no_trust_with(&parent);
        parent = clone;
    }
}

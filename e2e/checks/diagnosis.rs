//! Configs that make a component crash, and what a create has to say about them.

use crate::support::{Cluster, assert_contains};

pub const BAD_FLAG: &str = "
kubeadmConfigPatches:
  - '{kind: ClusterConfiguration, apiServer: {extraArgs: {enable-admision-plugins: x}}}'
";
pub const BAD_KUBELET: &str = "
kubeadmConfigPatches:
  - '{kind: KubeletConfiguration, imageGCHighThresholdPercent: 150}'
";

pub fn explains(name: &str, config: &str, words: &str, log: &str) {
    let cluster = Cluster::reserve(name);
    let output = cluster.creation("kindrs", config).exits(1);
    assert_contains(&output.stderr, "keeps exiting");
    assert_contains(&output.stderr, words);
    assert_eq!(cluster.containers(), [""; 0]);
    let (_, rest) = output.stderr.split_once("the nodes' logs are in ").unwrap();
    let dir = format!("{}/{}/{log}", rest.lines().next().unwrap(), cluster.node("control-plane"));
    cluster.run("grep").words("--recursive --quiet --fixed-strings").arg(words).arg(dir).ok();
}

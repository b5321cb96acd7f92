//! The Kubernetes programs that go into a node image.

/// The programs that are installed in a node.
pub const NODE_PROGRAMS: [&str; 3] = ["kubeadm", "kubectl", "kubelet"];
/// The programs that become preloaded images.
pub const COMPONENTS: [&str; 4] =
    ["kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler"];

//! Paths inside containers.

/// With the volume at `/var`, this is a node's state.
pub const STATE: [&str; 5] =
    ["/etc/kubernetes", "/kind", "/etc/containerd", "/etc/cni", "/opt/cni/bin"];

// What every node image has.
pub const VERSION: &str = "/kind/version";
pub const CNI_MANIFEST: &str = "/kind/manifests/default-cni.yaml";
pub const STORAGE_MANIFEST: &str = "/kind/manifests/default-storage.yaml";
pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
pub const CNI_CONFIGS: &str = "/etc/cni/net.d";

/// The directory in which nodes mount each prepared image's volume, under the volume's name.
pub const PREPARED: &str = "/usr/lib/kindrs/prepared/";

/// The directory of the copy of kindrs that runs controllers in a node.
pub const AGENT: &str = "/usr/local/lib/kindrs-agent";

/// Where every node of a cluster has the same volume, for claims that pods on several nodes use.
pub const SHARED: &str = "/var/local-path-shared";

/// The copies of volumes that a reset goes back to.
pub const BASELINES: &str = "/var/lib/kindrs/baselines";

// What kubeadm writes.
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const MANAGER_LOGIN: &str = "/etc/kubernetes/controller-manager.conf";
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

/// The kubeadm config, which is uploaded to the cluster and read after a change of address.
pub const CONFIG: &str = "/kind/kubeadm.conf";
/// The kubeadm config plus the values that hold only for this node's first start.
pub const BOOTSTRAP: &str = "/kind/kindrs/bootstrap.conf";

/// The directory of kindrs's own files.
pub const OWN: &str = "/kind/kindrs";
pub const SPEC: &str = "/kind/kindrs/spec.json";
pub const CHECK: &str = "/kind/kindrs/check";
pub const LIFECYCLE: &str = "/kind/kindrs/lifecycle";
/// `lifecycle` runs the scripts in this directory at each boot, before the kubelet starts.
pub const BOOT_SCRIPTS: &str = "/kind/kindrs/boot.d";
/// The kubelet does not start while this file exists.
pub const HOLD: &str = "/kind/kindrs/hold";
/// The subnets that must not leave the nodes' network, one on a line.
pub const SUBNETS: &str = "/kind/kindrs/subnets";
/// The pod subnets of the default network, one on a line. Absent with any other.
pub const POD_SUBNETS: &str = "/kind/kindrs/pod-subnets";
/// The port of the node's API server, and that of the cluster's endpoint.
pub const API_PORTS: &str = "/kind/kindrs/api-ports";
/// The addresses for which the node's certificates were issued, one on a line.
pub const ADDRESSES: &str = "/kind/kindrs/addresses";
pub const CERTIFICATES_DIR: &str = "/kind/kindrs/certificates-dir";
/// The path, without an extension, of the CA that signs the kubelet's serving certificate.
pub const SERVING_CA: &str = "/kind/kindrs/serving-ca";
/// The node's limits in millicores and bytes, where zero is no limit. `lifecycle` tells the kubelet.
pub const LIMITS: &str = "/kind/kindrs/limits";
/// The addresses for Services, one on a line. `announce` runs while this exists.
pub const SERVICE_ADDRESSES: &str = "/kind/kindrs/service-addresses";

/// The zones that CoreDNS serves from its node, each as `db.<name>`.
pub const ZONES: &str = "/kind/kindrs/zones";
/// The zone that leads pods to the Ingresses. `localhost` runs while this exists.
pub const LOCALHOST_ZONE: &str = "/kind/kindrs/zones/db.localhost";
/// While this exists, the agent answers the kubelet's pulls of loaded images.
pub const SERVES_LOADED: &str = "/kind/kindrs/serves-loaded";
/// The directory with a file for each exposure that this node has not withdrawn yet.
pub const EXPOSURES: &str = "/kind/kindrs/exposures";

/// The start time of the container's run that `fault crash` has ended.
pub const CRASHED: &str = "/kind/kindrs/crashed";

// Markers of work in progress. They are emptied to end it, as the engine cannot delete a file.
/// This marker is set from a node's creation until it is part of the cluster.
pub const UNFINISHED: &str = "/kind/kindrs/unfinished";
/// nftables rules that keep the API from the host, until a restore can no longer be undone.
pub const CLOSED_API: &str = "/kind/kindrs/closed-api.nft";
/// This marker is set from the end of a node's drain until its container is removed.
pub const LEAVING: &str = "/kind/kindrs/leaving";
/// The workloads that ran before nodes were stopped. It is kept until a command has waited for them.
pub const WORKLOADS: &str = "/kind/kindrs/workloads.json";
/// The image that an upgrade moves the cluster to.
pub const UPGRADING: &str = "/kind/kindrs/upgrading";

/// The version and etcd tag to which kubeadm last took this control plane's components. Empty while
/// it is at work.
pub const UPGRADED: &str = "/kind/kindrs/upgraded";

/// `lifecycle` adds these to the system's bundle, and `update-ca-certificates` would keep them there.
pub const TRUSTED_CAS: &str = "/usr/local/share/ca-certificates/kindrs.crt";
/// The kubelet passes these with each pull. In containerd's own config they could reach its log.
pub const REGISTRY_LOGINS: &str = "/var/lib/kubelet/config.json";
pub const API_PROXY_DIRECTORY: &str = "/etc/kubernetes/api-proxy";
pub const API_PROXY_CONFIG: &str = "/etc/kubernetes/api-proxy/haproxy.cfg";
/// haproxy's config in the load balancer and in the containers that publish ports.
pub const HAPROXY_CONFIG: &str = "/usr/local/etc/haproxy/haproxy.cfg";

/// Returns the path of the next version's kubeadm config, as the old kubeadm may still need its own.
pub fn next(path: &str) -> String {
    format!("{OWN}/next-{}", file_name(path))
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

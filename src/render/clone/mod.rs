//! What a clone takes over from its original. The rest it gets as any new cluster does.

mod names;
mod objects;
mod references;
mod settings;
mod trust;

use std::path::Path;

pub use self::names::Names;
pub use self::objects::Renaming;
use self::settings::ADDRESS_RECORDS;
pub use self::settings::{Heir, KUBELET_FILES, SavedFiles};
pub use self::trust::{bootstrap_secrets, rekeyed, rekeyed_secret};
use super::kubeadm::{self, API_PORT, CONTROLLERS_TLS};
use super::paths::{
    API_PROXY_CONFIG, BOOTSTRAP, CONFIG, EXPOSURES, MANIFESTS, OWN, SERVES_LOADED,
    SERVICE_ADDRESSES, SERVING_CA,
};
use super::{check, components};
use crate::base::error::{Result, ensure};
use crate::config::{ClusterSpec, KubernetesVersion};
use crate::pki::Roots;

/// Where a kubelet has its keys.
pub const KUBELET_KEYS: &str = "/var/lib/kubelet/pki";

/// The certificates that kubeadm makes on a control plane.
const ISSUED: [&str; 7] = [
    "apiserver",
    "apiserver-etcd-client",
    "apiserver-kubelet-client",
    "front-proxy-client",
    "etcd/server",
    "etcd/peer",
    "etcd/healthcheck-client",
];

/// Returns whether the path is one of these names in that directory, with any extension.
fn is_among(path: &Path, directory: &str, names: &[&str]) -> bool {
    let own = path.strip_prefix(directory).map(|rest| rest.with_extension(""));
    own.is_ok_and(|own| names.iter().any(|name| own == Path::new(name)))
}

fn is_root(path: &Path, certificates: &str) -> bool {
    path.strip_prefix(certificates)
        .is_ok_and(|own| Roots::files().any(|file| own == Path::new(&file)))
}

/// Returns the paths of the cluster's keys and certificates in a node's directory of those.
pub fn certificate_files(certificates: &str) -> Vec<String> {
    let issued = ISSUED.iter().flat_map(|name| [format!("{name}.crt"), format!("{name}.key")]);
    Roots::files().chain(issued).map(|file| format!("{certificates}/{file}")).collect()
}

/// Returns whether a file outside `/var` holds a key, a certificate or a token of the cluster.
/// `certificates` is the node's directory of those.
pub fn is_credential(path: &Path, certificates: &str) -> bool {
    let logins = ["admin", "super-admin", "kubelet", "controller-manager", "scheduler"];
    let others = [CONFIG, BOOTSTRAP, CONTROLLERS_TLS, "/etc/kubernetes/tmp"];
    is_root(path, certificates)
        || is_among(path, certificates, &ISSUED)
        || (is_among(path, "/etc/kubernetes", &logins)
            && path.extension().is_some_and(|extension| extension == "conf"))
        || others.iter().any(|other| path.starts_with(other))
        || path.with_extension("") == Path::new(SERVING_CA)
}

/// Returns whether a clone's node gets this file from outside its original's `/var` as it is.
pub fn inherits(path: &Path, certificates: &str) -> bool {
    // By the first two, the clone withdraws its original's addresses and exposures. The third says which of
    // the kubelet's flags are not the user's.
    let records = [
        &format!("{SERVICE_ADDRESSES}.last"),
        EXPOSURES,
        &format!("{OWN}/reserved"),
        SERVES_LOADED,
    ];
    let is_ours = [OWN, API_PROXY_CONFIG, "/usr/sbin/init"].iter().any(|own| path.starts_with(own));
    records.iter().any(|record| path.starts_with(record))
        || !(is_ours
            || is_credential(path, certificates)
            || is_among(path, "/kind", &["old-ipv4", "old-ipv6", "product_uuid"])
            || is_among(path, MANIFESTS, &["etcd"])
            || is_among(path, MANIFESTS, &components::ALL))
}

/// Returns whether a clone has to read this file from outside its original's `/var`, to make its own.
pub fn consults(path: &Path, certificates: &str) -> bool {
    is_root(path, certificates)
        || path.parent() == Some(Path::new(MANIFESTS))
        || ADDRESS_RECORDS.iter().any(|record| path == Path::new(record))
}

/// Refuses a spec whose clone would talk to the original.
pub fn check(spec: &ClusterSpec) -> Result<()> {
    for node in spec.control_planes() {
        let version = check::tagged_version(node).unwrap_or(KubernetesVersion::DEFAULT.likely());
        let endpoint = kubeadm::effective(spec, node, &version)?.endpoint;
        let (host, _) = endpoint.rsplit_once(':').unwrap_or_default();
        ensure!(
            endpoint == format!("{}:{API_PORT}", spec.endpoint_host())
                || ["localhost", "127.0.0.1", "[::1]"].contains(&host),
            "a patch sets `controlPlaneEndpoint` to {endpoint}, which would lead a clone to another cluster"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_inherits_the_users_files_but_no_key_and_no_identity() {
        let inherits = |path: &str| inherits(Path::new(path), "/etc/kubernetes/pki");
        for path in
            ["pki/mine.key", "scheduler.yaml", "manifests", "manifests/mine.yaml", "audit.yaml"]
        {
            assert!(inherits(&format!("/etc/kubernetes/{path}")), "{path}");
        }
        for path in [
            "admin.conf",
            "pki/ca.key",
            "pki/etcd/ca.crt",
            "pki/sa.key",
            "pki/apiserver.crt",
            "pki/etcd/peer.key",
            "manifests/etcd.yaml",
            "manifests/kube-scheduler.yaml",
        ] {
            assert!(!inherits(&format!("/etc/kubernetes/{path}")), "{path}");
        }
        assert!(
            inherits("/etc/cni/net.d/10-kindnet.conflist")
                && inherits("/kind/kindrs/service-addresses.last")
        );
        assert!(
            !inherits("/kind/kindrs/addresses") && !inherits("/kind/old-ipv4") && !inherits(CONFIG)
        );
    }
}

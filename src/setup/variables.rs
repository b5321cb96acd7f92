//! Which of this process's variables reach the programs that work on a cluster.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use tokio::process::Command;

/// The variables that would send a client to another cluster, whatever `KUBECONFIG` says, in helm,
/// helmfile, client-go, Skaffold, Ansible and Terraform. A `*` stands for any ending.
const OTHER_CLUSTER: [&str; 21] = [
    "HELM_KUBE*",
    "HELMFILE_KUBE_CONTEXT",
    "KUBERNETES_MASTER",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT*",
    "KUBERNETES_PORT*",
    "SKAFFOLD_KUBE_CONTEXT",
    "SKAFFOLD_KUBECONFIG",
    "K8S_AUTH_*",
    "KUBE_CONFIG_PATH*",
    "KUBE_CTX*",
    "KUBE_HOST",
    "KUBE_USER",
    "KUBE_PASSWORD",
    "KUBE_TOKEN",
    "KUBE_INSECURE",
    "KUBE_CLIENT_CERT_DATA",
    "KUBE_CLIENT_KEY_DATA",
    "KUBE_CLUSTER_CA_CERT_DATA",
    "KUBE_TLS_SERVER_NAME",
    "KUBE_PROXY_URL",
];

/// What programs need to run on this machine and to reach its engine and network, on Unix and Windows.
const BASE: [&str; 37] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "TMPDIR",
    "XDG_RUNTIME_DIR",
    "SSH_AUTH_SOCK",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_CERT_PATH",
    "DOCKER_TLS",
    "DOCKER_TLS_VERIFY",
    "KIND_EXPERIMENTAL_*",
    "KINDRS_TIMEOUT_SCALE",
    "KINDRS_NO_CACHE",
    "KINDRS_SPEEDUPS",
    "KINDRS_AGENT",
    "KINDRS_ENGINE_SOCKET",
    "KINDRS_MARK_*",
    "APPDATA",
    "COMSPEC",
    "HOMEDRIVE",
    "HOMEPATH",
    "LOCALAPPDATA",
    "PATHEXT",
    "PROGRAMDATA",
    "PROGRAMFILES",
    "SYSTEMROOT",
    "TEMP",
    "TMP",
    "USERPROFILE",
];

/// The variables that name the cluster, for kind and for kubebuilder's Makefile.
const NAMES: [&str; 2] = ["KIND_CLUSTER_NAME", "KIND_CLUSTER"];

/// Makes this cluster the only one that the program finds.
pub fn aim_at(command: &mut Command, cluster: &str, kubeconfig: &Path) {
    for (name, value) in variables_for(cluster, kubeconfig) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// Returns the variables that make a cluster the only one that programs find, and `None` for those to unset.
pub fn variables_for(cluster: &str, kubeconfig: &Path) -> Vec<(OsString, Option<OsString>)> {
    let others = std::env::vars_os().filter(|(name, _)| is_among(name, &OTHER_CLUSTER));
    let own = NAMES.map(|name| (name.into(), Some(cluster.into())));
    let file = ("KUBECONFIG".into(), Some(kubeconfig.into()));
    others.map(|(name, _)| (name, None)).chain([file]).chain(own).collect()
}

/// Leaves the program only the base and the `declared` variables, so that no other can change its result.
pub(super) fn confine(command: &mut Command, declared: &[String]) {
    let is_own = |name: &OsStr| name == "KUBECONFIG" || NAMES.iter().any(|own| name == *own);
    let is_declared = |name: &OsStr| declared.iter().any(|other| name == other.as_str());
    remove(command, |name| !is_own(name) && !is_declared(name) && !is_among(name, &BASE));
}

fn remove(command: &mut Command, is_unwanted: impl Fn(&OsStr) -> bool) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_unwanted(name)) {
        command.env_remove(name);
    }
}

/// Case does not count, as on Windows and for proxies.
fn is_among(name: &OsStr, patterns: &[&str]) -> bool {
    let name = name.to_string_lossy().to_ascii_uppercase();
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == *pattern,
    })
}

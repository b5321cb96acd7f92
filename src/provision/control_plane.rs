//! Starting etcd and the components of a control plane.

use serde_json::json;

use super::credentials::{ADMINS, ETCD_CERTIFICATES};
use super::kubeadm_node::KubeadmNode;
use super::kubelet;
use crate::base::error::Result;
use crate::base::script::script;
use crate::config::Role;
use crate::kube::Api;
use crate::render::components::API_SERVER;
use crate::render::paths::{BOOTSTRAP, CONFIG, MANIFESTS};

/// The phases of `kubeadm init` that need the API, or whose work kindrs has done.
const LATER_PHASES: &str = "preflight,kubeconfig/admin,kubeconfig/kubelet,wait-control-plane,\
    upload-config,upload-certs,mark-control-plane,bootstrap-token,kubelet-finalize,addon,\
    show-join-command";

/// Runs the phases of `kubeadm init` that need no API. They start the kubelet, and with it etcd's member
/// if the node has one, and the components that are not `held`.
pub async fn run_kubeadm_init(machine: &KubeadmNode, held: &[&str]) -> Result<()> {
    if machine.spec.role == Role::Worker {
        return kubelet::configure(machine).await;
    }
    // kubeadm treats a node that runs nothing but etcd as external, so its care is ours.
    if machine.spec.role == Role::Etcd {
        let certificates = ETCD_CERTIFICATES.map(|certificate| format!("certs/{certificate}"));
        for phase in certificates.iter().map(String::as_str).chain(["etcd/local"]) {
            machine.phase(BOOTSTRAP, phase).await?;
        }
        return kubelet::configure(machine).await;
    }
    let mut skip = format!("--skip-phases={LATER_PHASES}");
    for phase in &machine.effective.skip_phases {
        skip = format!("{skip},{phase}");
    }
    machine.start_kubelet_with(&["init", &skip], held).await
}

/// Each kubeadm phase binds the admin's rights if nobody has, and two doing so at once can fail.
pub async fn bind_admins(api: &Api) -> Result<()> {
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": ADMINS},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "Group", "name": ADMINS}],
    });
    api.create_missing(&[binding]).await
}

/// Starts components that were held.
pub async fn release(machine: &KubeadmNode, components: &[&str]) -> Result<()> {
    let command = machine.node.command(script!("release-pods")).args([MANIFESTS]);
    command.args(components).run().await.map(drop)
}

/// Starts components that an earlier command held, when the node may have had another address.
pub async fn rewrite_and_release(machine: &KubeadmNode, components: &[&str]) -> Result<()> {
    let phase = if components == [API_SERVER] { "apiserver" } else { "all" };
    machine.phase(BOOTSTRAP, &format!("control-plane/{phase}")).await?;
    release(machine, components).await
}

/// Stores what `kubeadm join`, `upgrade` and the kubelets' certificate rotation expect to find.
pub async fn upload_config(machine: &KubeadmNode) -> Result<()> {
    bind_admins(machine.api().await?).await?;
    tokio::try_join!(
        machine.phase(CONFIG, "upload-config/all"),
        machine.phase_with(CONFIG, "bootstrap-token", &["--skip-token-print"]),
    )
    .map(drop)
}
